/* Wrappers of the functions that list folders. */
#include "events.h"
#include "path.h"
#include "process.h"

static void listed(bool succeeded, int folder, const char *name) {
    if (!observing()) return;
    if (succeeded)
        note_existing(is_defined("shell_glob_filename") ? 'G' : 'D', folder, name);
    else if (errno == ENOENT && name && *name)
        note('M', folder, name, NULL);
}

EXPORT void *opendir(const char *name) {
    void *listing = NEXT(opendir)(name);
    if (!listing || !is_listed_for_import(name, __builtin_return_address(0)))
        listed(listing, AT_FDCWD, name);
    else if (observing())
        note('I', AT_FDCWD, name, NULL);
    return listing;
}

EXPORT void *fdopendir(int descriptor) {
    void *listing = NEXT(fdopendir)(descriptor);
    listed(listing, descriptor, "");
    return listing;
}

#define SCAN(function, parameters, arguments, folder) \
    EXPORT int function parameters {                  \
        int count = NEXT(function) arguments;         \
        listed(count >= 0, folder, name);             \
        return count;                                 \
    }
#define SCANDIR(function, function_at)                                                                       \
    SCAN(function, (const char *name, void *found, void *filter, void *order), (name, found, filter, order), \
         AT_FDCWD)                                                                                           \
    SCAN(function_at, (int folder, const char *name, void *found, void *filter, void *order),                \
         (folder, name, found, filter, order), folder)
SCANDIR(scandir, scandirat)
SCANDIR(scandir64, scandirat64)

/* glob's own calls cannot be wrapped, but glibc's lets its caller supply the functions. */
enum { GLOB_ALTDIRFUNC = 1 << 9 };

struct glob_functions {
    void *closedir, *readdir, *opendir, *lstat, *stat;
};

struct glob {
    size_t count;
    char **paths;
    size_t offset;
    int flags;
    struct glob_functions functions;
};

typedef int glob_function(const char *pattern, int flags, void *on_error, struct glob *found);
int stat(const char *name, struct stat *status), lstat(const char *name, struct stat *status);

/* Under musl, we know only of the folder that comes before the first wildcard. */
static void note_start_of(const char *pattern) {
    PATH(start);
    size_t length = span_before(pattern, "*?[");
    if (!pattern[length]) return note_existing('S', AT_FDCWD, pattern);
    while (length && pattern[length - 1] != '/') length--;
    if (path_add(&start, pattern, length)) note_existing('D', AT_FDCWD, start.text);
}

static int globbed(glob_function *next, const char *pattern, int flags, void *on_error, struct glob *found) {
    if (!observing() || !pattern || !found || flags & GLOB_ALTDIRFUNC)
        return next(pattern, flags, on_error, found);
    if (!is_glibc()) {
        note_start_of(pattern);
        return next(pattern, flags, on_error, found);
    }
    struct glob_functions held = found->functions;
    found->functions = (struct glob_functions){NEXT_VERSION("closedir", false),
                                               NEXT_VERSION("readdir", false), opendir, lstat, stat};
    int result = next(pattern, flags | GLOB_ALTDIRFUNC, on_error, found);
    found->functions = held;
    found->flags &= ~GLOB_ALTDIRFUNC;
    return result;
}

#define GLOB(function, name, version, old)                                                    \
    EXPORT int function(const char *pattern, int flags, void *on_error, struct glob *found) { \
        return globbed(NEXT_VERSION(name, old), pattern, flags, on_error, found);             \
    }                                                                                         \
    EXPORT_AS(function, name version);
GLOB(new_glob, "glob", "@@GLIBC_2.27", false)
GLOB(new_glob64, "glob64", "@@GLIBC_2.27", false)
GLOB(old_glob, "glob", "@" FIRST_GLIBC, true)
GLOB(old_glob64, "glob64", "@" FIRST_GLIBC, true)
