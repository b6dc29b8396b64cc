/* Symbols are looked up here rather than by dlsym, which takes a lock, may allocate, clears dlerror,
 * and before glibc 2.34 is in a library that the program may not have loaded. */
#include "loader.h"

enum { GNU_HASH = 0x6ffffef5, VERSIONS = 0x6ffffff0, SUPERSEDED = 0x8000, UNLOADING = 2 };

struct r_debug {
    int version;
    const struct link_map *first;
    void *breakpoint;
    int state;
};

IMPORT struct r_debug _r_debug;        /* glibc */
IMPORT struct r_debug *_dl_debug_addr; /* musl */
extern const Elf64_Dyn _DYNAMIC[] __attribute__((visibility("hidden")));

bool is_glibc(void) { return &_r_debug; }

static const struct r_debug *loader(void) {
    return is_glibc() ? &_r_debug : &_dl_debug_addr ? _dl_debug_addr : NULL;
}

const struct link_map *first_object(void) { return loader() ? loader()->first : NULL; }

const struct link_map *next_object(const struct link_map *object) {
    return LOAD(loader()->state) == UNLOADING ? NULL : object->next;
}

/* What was loaded at the start is never unloaded, so the list is safe as far as the C library. */
const struct link_map *own_object(void) {
    const struct link_map *object = first_object();
    while (object && object->dynamic != _DYNAMIC) object = object->next;
    return object;
}

struct search {
    const char *name;
    bool old;
    const Elf64_Sym *symbols, *found;
    const char *strings;
    const uint16_t *versions;
};

static void consider(struct search *search, uint32_t index) {
    const Elf64_Sym *symbol = &search->symbols[index];
    if (symbol->st_shndx == SHN_UNDEF || ELF64_ST_TYPE(symbol->st_info) != STT_FUNC) return;
    if (!equal(search->strings + symbol->st_name, search->name)) return;
    bool old = search->versions && search->versions[index] & SUPERSEDED;
    if (!search->found || old == search->old) search->found = symbol;
}

static void search_gnu_table(struct search *search, const uint32_t *table) {
    uint32_t hash = 5381, bucket_count = table[0], first_hashed = table[1], bloom_words = table[2];
    for (const char *letter = search->name; *letter; letter++) hash = hash * 33 + *letter;
    const uint32_t *buckets = table + 4 + 2 * bloom_words, *hashes = buckets + bucket_count;
    for (uint32_t index = bucket_count ? buckets[hash % bucket_count] : 0; index; index++) {
        uint32_t held = hashes[index - first_hashed];
        if (held >> 1 == hash >> 1) consider(search, index);
        if (held & 1) break;
    }
}

static void *function_in(const struct link_map *object, const char *name, bool old) {
    struct search search = {.name = name, .old = old};
    const uint32_t *gnu_table = NULL, *classic_table = NULL;
    for (const Elf64_Dyn *entry = object->dynamic; entry && entry->d_tag != DT_NULL; entry++) {
        /* glibc relocates these in place, and musl does not. */
        uintptr_t value = entry->d_un.d_ptr;
        const void *address = (void *)(value < object->base ? object->base + value : value);
        if (entry->d_tag == DT_SYMTAB) search.symbols = address;
        if (entry->d_tag == DT_STRTAB) search.strings = address;
        if (entry->d_tag == VERSIONS) search.versions = address;
        if (entry->d_tag == GNU_HASH) gnu_table = address;
        if (entry->d_tag == DT_HASH) classic_table = address;
    }
    if (gnu_table)
        search_gnu_table(&search, gnu_table);
    else if (classic_table) /* Rare enough to go through all symbols, of which it gives the number. */
        for (uint32_t index = 1; index < classic_table[1]; index++) consider(&search, index);
    return search.found ? (void *)(object->base + search.found->st_value) : NULL;
}

bool is_defined(const char *function) {
    for (const struct link_map *object = first_object(); object; object = next_object(object))
        if (function_in(object, function, false)) return true;
    return false;
}

long lacking(void) {
    errno = ENOSYS;
    return -1;
}

static void *find_next(const char *name, bool old) {
    const struct link_map *object = own_object();
    while (object && (object = object->next)) {
        void *function = function_in(object, name, old);
        if (function) return function;
        /* Of what we wrap, only libdl's functions can come after glibc itself. */
        if (equal(base_name(object->name), "libc.so.6") && !after(name, "dl")) break;
    }
    return NULL;
}

void *next_function(void **slot, const char *name, bool old) {
    void *function = LOAD(*slot);
    if (function) return function;
    function = find_next(name, old);
    size_t length = length_of(name);
    if (!function && equal(name + length - 2, "64")) { /* musl has no open64 and the like. */
        char plain[32] = "";
        function = find_next(memcpy(plain, name, length - 2), old);
    }
    if (!function) function = lacking;
    STORE(*slot, function);
    return function;
}
