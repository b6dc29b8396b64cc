/* What the dynamic loader has loaded, and the functions that our wrappers stand before. */
#pragma once
#include <linux/elf.h>

#include "system.h"

#define EXPORT __attribute__((visibility("default")))
#define IMPORT extern __attribute__((weak, visibility("default")))

IMPORT char **environ;
IMPORT int *__errno_location(void);
#define errno (*__errno_location())

/* A system call's result, as the C library would give it. */
static inline int with_errno(long result) {
    if (result < 0) errno = (int)-result;
    return result < 0 ? -1 : (int)result;
}

/* The public start of the loader's record, which glibc and musl both keep for debuggers. */
struct link_map {
    uintptr_t base;
    const char *name;
    const Elf64_Dyn *dynamic;
    const struct link_map *next;
};

/* The program comes first. These give NULL while another thread is unloading a library. */
const struct link_map *first_object(void);
const struct link_map *next_object(const struct link_map *object);
const struct link_map *own_object(void);
bool is_glibc(void);
bool is_defined(const char *function);

/* Stands for a function that this C library lacks: it fails with ENOSYS. */
long lacking(void);
/* The next definition after ours, remembered in `slot`. `old` asks for a superseded version, if any. */
void *next_function(void **slot, const char *name, bool old);

#define NEXT_VERSION(name, old)          \
    ({                                   \
        static void *slot;               \
        next_function(&slot, name, old); \
    })
#define NEXT(function) ((__typeof__(&function))NEXT_VERSION(#function, false))

/* Where glibc has changed a function, a program must still get the version that it was linked with. */
#if defined(__x86_64__)
#define FIRST_GLIBC "GLIBC_2.2.5"
#else
#define FIRST_GLIBC "GLIBC_2.17"
#endif
#define EXPORT_AS(function, versioned_name) __asm__(".symver " #function ", " versioned_name ", remove")
