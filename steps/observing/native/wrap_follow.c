/* Wrappers of the functions after which a program knows a path only by where its links lead. */
#include "events.h"
#include "process.h"

#define FOLLOW(type, function, parameters, arguments, folder, success) \
    EXPORT type function parameters {                                  \
        type result = NEXT(function) arguments;                        \
        if (success && observing()) note('F', folder, name, NULL);     \
        return result;                                                 \
    }
FOLLOW(char *, realpath, (const char *name, char *resolved), (name, resolved), AT_FDCWD, result)

/* glibc's own forms of realpath, which do not call ours. */
EXPORT char *canonicalize_file_name(const char *name) { return realpath(name, NULL); }
EXPORT char *__realpath_chk(const char *name, char *resolved, size_t size) {
    (void)size;
    return realpath(name, resolved);
}

FOLLOW(long, readlink, (const char *name, char *target, size_t size), (name, target, size), AT_FDCWD, result > 0)
FOLLOW(long, readlinkat, (int folder, const char *name, char *target, size_t size), (folder, name, target, size),
       folder, result > 0)

/* A relative name must be made absolute before the folder changes. */
EXPORT int chdir(const char *name) {
    if (observing()) note_existing('F', AT_FDCWD, name);
    return NEXT(chdir)(name);
}
