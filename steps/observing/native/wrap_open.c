/* Wrappers of the functions that open files. Each logs after the call, so that the program gets the
 * descriptor that it would have got anyway. */
#include <stdarg.h>

#include "events.h"
#include "process.h"

static int opened(int descriptor, int folder, const char *name, int flags) {
    watch_for_import(NULL);
    if (!observing()) return descriptor;
    if (descriptor >= 0)
        note_open(folder, name, flags, descriptor);
    else if (errno == ENOENT && name && *name)
        note('M', folder, name, NULL);
    return descriptor;
}

#define MODE_AFTER(flags)                                                     \
    ({                                                                        \
        va_list rest;                                                         \
        va_start(rest, flags);                                                \
        int mode = (flags) & (O_CREAT | __O_TMPFILE) ? va_arg(rest, int) : 0; \
        va_end(rest);                                                         \
        mode;                                                                 \
    })

/* Programs built with _FORTIFY_SOURCE call the forms that end in _2. */
#define OPEN(function)                                                                        \
    EXPORT int function(const char *name, int flags, ...) {                                   \
        return opened(NEXT(function)(name, flags, MODE_AFTER(flags)), AT_FDCWD, name, flags); \
    }                                                                                         \
    EXPORT int __##function##_2(const char *name, int flags) {                                \
        return opened(NEXT(__##function##_2)(name, flags), AT_FDCWD, name, flags);            \
    }
OPEN(open)
OPEN(open64)

#define OPEN_AT(function)                                                                           \
    EXPORT int function(int folder, const char *name, int flags, ...) {                             \
        return opened(NEXT(function)(folder, name, flags, MODE_AFTER(flags)), folder, name, flags); \
    }                                                                                               \
    EXPORT int __##function##_2(int folder, const char *name, int flags) {                          \
        return opened(NEXT(__##function##_2)(folder, name, flags), folder, name, flags);            \
    }
OPEN_AT(openat)
OPEN_AT(openat64)

#define CREAT(function)                                                      \
    EXPORT int function(const char *name, unsigned mode) {                   \
        return opened(NEXT(function)(name, mode), AT_FDCWD, name, O_WRONLY); \
    }
CREAT(creat)
CREAT(creat64)

int fileno(void *stream);

static void *streamed(void *stream, const char *name, const char *mode) {
    if (!name) return stream;
    if (!stream) {
        opened(-1, AT_FDCWD, name, 0);
        return NULL;
    }
    int flags = mode[span_before(mode, "+,")] == '+' ? O_RDWR : *mode == 'r' ? O_RDONLY : O_WRONLY;
    int descriptor = ((__typeof__(&fileno))NEXT_VERSION("fileno", false))(stream);
    if (descriptor >= 0) opened(descriptor, AT_FDCWD, name, flags | (*mode == 'w' ? O_TRUNC : 0));
    return stream;
}

#define FOPEN(function)                                          \
    EXPORT void *function(const char *name, const char *mode) {  \
        return streamed(NEXT(function)(name, mode), name, mode); \
    }
FOPEN(fopen)
FOPEN(fopen64)

#define FREOPEN(function)                                                     \
    EXPORT void *function(const char *name, const char *mode, void *stream) { \
        return streamed(NEXT(function)(name, mode, stream), name, mode);      \
    }
FREOPEN(freopen)
FREOPEN(freopen64)
