#include "programs.h"

#include <linux/elf.h>

#include "events.h"

#if defined(__x86_64__)
#define OUR_MACHINE EM_X86_64
#else
#define OUR_MACHINE EM_AARCH64
#endif

enum { MOST_INTERPRETERS = 5, GO_NOTE = 4, SMALLEST_GO_NOTE = 56 };

struct header {
    int descriptor;
    size_t size;
    union {
        Elf64_Ehdr elf;
        char bytes[1280];
    };
};

static bool open_header(struct header *header, const char *program) {
    header->descriptor = SYS(openat, AT_FDCWD, program, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
    if (header->descriptor < 0) return false;
    long size = SYS(read, header->descriptor, header->bytes, sizeof header->bytes - 1);
    header->bytes[header->size = size < 0 ? 0 : size] = 0;
    return true;
}

/* What is asked for nearly always lies in what has been read. */
static bool fetch(const struct header *header, void *to, uint64_t offset, size_t size) {
    if (offset > header->size || size > header->size - offset)
        return SYS(pread64, header->descriptor, to, size, offset) == (long)size;
    return memcpy(to, header->bytes + offset, size);
}

static bool take_interpreter(const struct header *header, char interpreter[SHEBANG]) {
    const char *name = after(header->bytes, "#!");
    if (!name) return false;
    while (*name == ' ' || *name == '\t') name++;
    size_t length = span_before(name, " \t\n");
    if (!length || length >= SHEBANG) return false;
    memcpy(interpreter, name, length);
    interpreter[length] = 0;
    return true;
}

static bool has_go_note(const struct header *header, const Elf64_Phdr *segment) {
    struct {
        Elf64_Nhdr head;
        char name[4];
    } note;
    if (segment->p_align > 4) return false;
    for (uint64_t at = 0; at + SMALLEST_GO_NOTE <= segment->p_filesz && at < 1024;) {
        if (!fetch(header, &note, segment->p_offset + at, sizeof note)) break;
        if (note.head.n_type == GO_NOTE && same_bytes(note.name, "Go", 3)) return true;
        at +=
            sizeof note.head + ((note.head.n_namesz + 3ull) & ~3ull) + ((note.head.n_descsz + 3ull) & ~3ull);
    }
    return false;
}

static bool has_its_loader(const struct header *header, const Elf64_Phdr *segment) {
    char loader[SHEBANG] = "";
    return segment->p_filesz >= sizeof loader ||
           (fetch(header, loader, segment->p_offset, segment->p_filesz) && may(X_OK, loader));
}

static enum reach reach_of_elf(const struct header *header, const char *name) {
    const Elf64_Ehdr *elf = &header->elf;
    if (header->size < sizeof *elf || !after(header->bytes, ELFMAG)) return UNKNOWN;
    if (elf->e_ident[EI_CLASS] != ELFCLASS64 || elf->e_machine != OUR_MACHINE) return FOREIGN;
    if ((elf->e_type != ET_EXEC && elf->e_type != ET_DYN) || elf->e_phentsize != sizeof(Elf64_Phdr))
        return UNKNOWN;
    if (!elf->e_phnum) return UNKNOWN;

    Elf64_Phdr segment, loader = {0};
    bool is_go = false;
    for (size_t i = 0; i < elf->e_phnum; i++) {
        if (!fetch(header, &segment, elf->e_phoff + i * sizeof segment, sizeof segment)) return UNKNOWN;
        if (segment.p_type == PT_INTERP) loader = segment;
        if (segment.p_type == PT_NOTE) is_go |= has_go_note(header, &segment);
    }
    if (loader.p_type) return !is_go ? PRELOADED : has_its_loader(header, &loader) ? TRACEABLE : UNKNOWN;
    /* A loader that is run by name looks static, but honours LD_PRELOAD. */
    return (after(name, "ld-") || after(name, "ld.")) && contains(name, ".so") ? PRELOADED : TRACEABLE;
}

static enum reach reach_if_allowed(const char *program, char interpreter[SHEBANG]) {
    for (int depth = 0; depth <= MOST_INTERPRETERS; depth++, program = interpreter) {
        struct stat status;
        struct header header;
        if (stat_at(AT_FDCWD, program, &status) || !S_ISREG(status.st_mode)) break;
        if (!(status.st_mode & S_IXUSR) && !may(X_OK, program)) break;
        const char *name = base_name(program);
        if (is_among(name, "apptainer\0singularity\0docker\0podman\0")) return FOREIGN;
        if (equal(name, "ssh") || !open_header(&header, program)) return BEYOND;

        bool is_script = take_interpreter(&header, interpreter);
        enum reach reach = is_script ? UNKNOWN : reach_of_elf(&header, name);
        SYS(close, header.descriptor);
        if (is_script) continue;
        if (reach == UNKNOWN || reach == FOREIGN) return reach;
        if (status.st_mode & (S_ISUID | S_ISGID)) return BEYOND;
        if (reach == TRACEABLE && SYS(getxattr, program, "security.capability", NULL, 0) > 0) return BEYOND;
        return reach;
    }
    return UNKNOWN;
}

enum reach reach_of(const char *program) {
    char interpreter[SHEBANG];
    enum reach reach = reach_if_allowed(program, interpreter);
    return reach == UNKNOWN || reach == PRELOADED || may(X_OK, program) ? reach : UNKNOWN;
}

__attribute__((noinline)) bool interpreter_of(const char *program, char interpreter[SHEBANG]) {
    struct header header;
    if (!open_header(&header, program)) return false;
    SYS(close, header.descriptor);
    return take_interpreter(&header, interpreter);
}

void note_program(const char *program) {
    char interpreter[SHEBANG];
    for (int depth = 0; depth <= MOST_INTERPRETERS; depth++, program = interpreter) {
        note_existing('X', AT_FDCWD, program);
        if (!interpreter_of(program, interpreter)) break;
    }
}

void note_argument(const char *argument) {
    note_existing('R', AT_FDCWD, argument);
    const char *equals = argument + span_before(argument, "=");
    if (*equals) note_existing('R', AT_FDCWD, equals + 1);
}

void note_unobserved(const char *program, char *const *arguments) {
    note_program(program);
    note_existing('P', AT_FDCWD, program);
    for (size_t i = 1, count = count_of(arguments); i < count; i++) note_argument(arguments[i]);
}
