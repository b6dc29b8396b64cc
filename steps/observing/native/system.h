/* The kernel and a few string functions, with no C library.
 *
 * One binary has to load under any glibc or musl, and its code runs in signal handlers, after vfork
 * and inside allocators. So it makes its own system calls, which return -errno and leave errno alone. */
#pragma once

#include <asm/stat.h>
#include <asm/unistd.h>
#include <linux/errno.h>
#include <linux/fcntl.h>
#include <linux/mman.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include <linux/stat.h>

enum { X_OK = 1, W_OK = 2, R_OK = 4, LONGEST_PATH = 4096 };

static inline long system_call(long number, long a, long b, long c, long d, long e, long f) {
#if defined(__x86_64__)
    register long r10 __asm__("r10") = d, r8 __asm__("r8") = e, r9 __asm__("r9") = f;
    __asm__ volatile("syscall"
                     : "+a"(number)
                     : "D"(a), "S"(b), "d"(c), "r"(r10), "r"(r8), "r"(r9)
                     : "rcx", "r11", "memory");
    return number;
#else
    register long x8 __asm__("x8") = number, x0 __asm__("x0") = a, x1 __asm__("x1") = b;
    register long x2 __asm__("x2") = c, x3 __asm__("x3") = d, x4 __asm__("x4") = e, x5 __asm__("x5") = f;
    __asm__ volatile("svc 0" : "+r"(x0) : "r"(x8), "r"(x1), "r"(x2), "r"(x3), "r"(x4), "r"(x5) : "memory");
    return x0;
#endif
}

#define SYS_PADDED(number, a, b, c, d, e, f, ...) \
    system_call(number, (long)(a), (long)(b), (long)(c), (long)(d), (long)(e), (long)(f))
#define SYS(name, ...) SYS_PADDED(__NR_##name, __VA_ARGS__, 0, 0, 0, 0, 0, 0)

#define LOAD(variable) __atomic_load_n(&(variable), __ATOMIC_ACQUIRE)
#define STORE(variable, value) __atomic_store_n(&(variable), value, __ATOMIC_RELEASE)

static inline long stat_at(int folder, const char *path, struct stat *status) {
    return SYS(newfstatat, folder, path, status, 0);
}

static inline bool may(int access, const char *path) { return SYS(faccessat, AT_FDCWD, path, access) == 0; }

/* Zeroed memory, or NULL. */
static inline void *map_memory(size_t size) {
    long address = SYS(mmap, 0, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return address < 0 ? NULL : (void *)address;
}

/* Memory until the function returns, or NULL. A mapping made after vfork would stay in the parent once
 * the exec has succeeded, so the stack is used unless that could overflow a small one. */
enum { MOST_ON_STACK = 3072 };
#define BORROW(size) ((size) <= MOST_ON_STACK ? __builtin_alloca(size) : map_memory(size))
static inline void give_back(void *memory, size_t size) {
    if (memory && size > MOST_ON_STACK) SYS(munmap, memory, size);
}

/* text.c */
void *memcpy(void *to, const void *from, size_t size);
void *memset(void *to, int byte, size_t size);
size_t length_of(const char *text);
size_t span_before(const char *text, const char *stops);
size_t count_of(char *const *list);
char *append(char *to, const char *text);                /* Returns the new end, where it puts a NUL. */
char *append_number(char *to, int64_t number);           /* Likewise. */
const char *after(const char *text, const char *prefix); /* NULL unless the text starts so. */
bool same_bytes(const char *a, const char *b, size_t size);
bool equal(const char *a, const char *b);
bool contains(const char *text, const char *part);
bool is_among(const char *word, const char *words); /* "Words" are each ended by a NUL: "a\0b\0". */
const char *base_name(const char *path);
const char *variable(char *const *environment, const char *name_and_equals);
uint64_t hash_bytes(uint64_t seed, const void *bytes, size_t size);
