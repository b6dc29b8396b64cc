/* Wrappers of the functions that ask whether a file is there. */
#include "events.h"
#include "process.h"

static int probed(int result, int folder, const char *name, const struct stat *status) {
    watch_for_import(result == 0 && status && S_ISDIR(status->st_mode) ? name : NULL);
    if (!observing()) return result;
    if (result == 0)
        note_found(folder, name, status);
    else if (errno == ENOENT && name && *name)
        note('M', folder, name, NULL);
    return result;
}

/* glibc has stat itself only from 2.33, and __xstat before. A program that looks for either at run time
 * will find ours, so each must work without the real one. */
#define STAT(function, parameters, arguments, folder, flags)                                             \
    EXPORT int function parameters {                                                                     \
        __auto_type next = NEXT(function);                                                               \
        int result = (void *)next != lacking ? next arguments                                            \
                                             : with_errno(SYS(newfstatat, folder, name, status, flags)); \
        return probed(result, folder, name, status);                                                     \
    }
#define STAT_BY_NAME(function, versioned, flags)                                                             \
    STAT(function, (const char *name, struct stat *status), (name, status), AT_FDCWD, flags)                 \
    STAT(versioned, (int version, const char *name, struct stat *status), (version, name, status), AT_FDCWD, \
         flags)
#define STAT_AT(function, versioned)                                                             \
    STAT(function, (int folder, const char *name, struct stat *status, int flags),               \
         (folder, name, status, flags), folder, flags)                                           \
    STAT(versioned, (int version, int folder, const char *name, struct stat *status, int flags), \
         (version, folder, name, status, flags), folder, flags)
STAT_BY_NAME(stat, __xstat, 0)
STAT_BY_NAME(stat64, __xstat64, 0)
STAT_BY_NAME(lstat, __lxstat, AT_SYMLINK_NOFOLLOW)
STAT_BY_NAME(lstat64, __lxstat64, AT_SYMLINK_NOFOLLOW)
STAT_AT(fstatat, __fxstatat)
STAT_AT(fstatat64, __fxstatat64)

EXPORT int statx(int folder, const char *name, int flags, unsigned mask, struct statx *found) {
    __auto_type next = NEXT(statx);
    int result = (void *)next != lacking ? next(folder, name, flags, mask, found)
                                         : with_errno(SYS(statx, folder, name, flags, mask, found));
    const unsigned needed = STATX_TYPE | STATX_SIZE | STATX_MTIME | STATX_INO;
    if (result || (found->stx_mask & needed) != needed) return probed(result, folder, name, NULL);
    struct stat status = {.st_mode = found->stx_mode,
                          .st_size = found->stx_size,
                          .st_mtime = found->stx_mtime.tv_sec,
                          .st_mtime_nsec = found->stx_mtime.tv_nsec,
                          .st_ino = found->stx_ino};
    return probed(result, folder, name, &status);
}

#define ACCESS(function)                                                 \
    EXPORT int function(const char *name, int mode) {                    \
        return probed(NEXT(function)(name, mode), AT_FDCWD, name, NULL); \
    }
ACCESS(access)
ACCESS(eaccess)
ACCESS(euidaccess)

EXPORT int faccessat(int folder, const char *name, int mode, int flags) {
    return probed(NEXT(faccessat)(folder, name, mode, flags), folder, name, NULL);
}
