/* Strings. */
#include "system.h"

void *memcpy(void *to, const void *from, size_t size) {
    for (size_t i = 0; i < size; i++) ((char *)to)[i] = ((const char *)from)[i];
    return to;
}

void *memset(void *to, int byte, size_t size) {
    for (size_t i = 0; i < size; i++) ((char *)to)[i] = (char)byte;
    return to;
}

size_t length_of(const char *text) {
    size_t length = 0;
    while (text[length]) length++;
    return length;
}

size_t span_before(const char *text, const char *stops) {
    size_t length = 0;
    for (; text[length]; length++)
        for (const char *stop = stops; *stop; stop++)
            if (text[length] == *stop) return length;
    return length;
}

size_t count_of(char *const *list) {
    size_t count = 0;
    while (list && list[count]) count++;
    return count;
}

char *append(char *to, const char *text) {
    while ((*to = *text++)) to++;
    return to;
}

char *append_number(char *to, int64_t number) {
    char digits[21], *first = digits + 20;
    uint64_t rest = number < 0 ? -(uint64_t)number : (uint64_t)number;
    *first = 0;
    do *--first = (char)('0' + rest % 10);
    while (rest /= 10);
    if (number < 0) *--first = '-';
    return append(to, first);
}

const char *after(const char *text, const char *prefix) {
    while (*prefix)
        if (*text++ != *prefix++) return NULL;
    return text;
}

bool same_bytes(const char *a, const char *b, size_t size) {
    for (size_t i = 0; i < size; i++)
        if (a[i] != b[i]) return false;
    return true;
}

bool equal(const char *a, const char *b) {
    const char *rest = after(a, b);
    return rest && !*rest;
}

bool contains(const char *text, const char *part) {
    for (; *text; text++)
        if (*text == *part && after(text, part)) return true;
    return false;
}

bool is_among(const char *word, const char *words) {
    for (; *words; words += length_of(words) + 1)
        if (equal(word, words)) return true;
    return false;
}

const char *base_name(const char *path) {
    const char *name = path;
    for (; *path; path++)
        if (*path == '/') name = path + 1;
    return name;
}

const char *variable(char *const *environment, const char *name_and_equals) {
    for (const char *value; environment && *environment; environment++)
        if ((value = after(*environment, name_and_equals))) return value;
    return NULL;
}

/* FNV-1a, with the high bits folded into the low ones, by which the tables are indexed. */
uint64_t hash_bytes(uint64_t seed, const void *bytes, size_t size) {
    uint64_t hash = seed ^ 0xcbf29ce484222325;
    for (size_t i = 0; i < size; i++) hash = (hash ^ ((const unsigned char *)bytes)[i]) * 0x100000001b3;
    return hash ^ hash >> 32;
}
