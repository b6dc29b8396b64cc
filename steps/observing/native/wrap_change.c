/* Wrappers of the functions that make, move and remove paths. */
#include "events.h"
#include "process.h"

static int changed(int result, int folder, const char *name) {
    watch_for_import(NULL);
    if (result >= 0 && observing()) note('W', folder, name, NULL);
    return result;
}

#define CHANGE(function, parameters, arguments, folder) \
    EXPORT int function parameters { return changed(NEXT(function) arguments, folder, name); }
CHANGE(mkdir, (const char *name, unsigned mode), (name, mode), AT_FDCWD)
CHANGE(mkdirat, (int folder, const char *name, unsigned mode), (folder, name, mode), folder)
CHANGE(rmdir, (const char *name), (name), AT_FDCWD)
CHANGE(remove, (const char *name), (name), AT_FDCWD)
CHANGE(unlink, (const char *name), (name), AT_FDCWD)
CHANGE(unlinkat, (int folder, const char *name, int flags), (folder, name, flags), folder)

#define CHANGE_AND_64(function, parameters, arguments) \
    CHANGE(function, parameters, arguments, AT_FDCWD)  \
    CHANGE(function##64, parameters, arguments, AT_FDCWD)
CHANGE_AND_64(truncate, (const char *name, long size), (name, size))
CHANGE_AND_64(mkstemp, (char *name), (name))
CHANGE_AND_64(mkostemp, (char *name, int flags), (name, flags))
CHANGE_AND_64(mkstemps, (char *name, int suffix), (name, suffix))
CHANGE_AND_64(mkostemps, (char *name, int suffix, int flags), (name, suffix, flags))

EXPORT char *mkdtemp(char *name) {
    char *made = NEXT(mkdtemp)(name);
    changed(made ? 0 : -1, AT_FDCWD, name);
    return made;
}

static int renamed(int result, int old_folder, const char *old, int folder, const char *name) {
    return changed(changed(result, old_folder, old), folder, name);
}

EXPORT int rename(const char *old, const char *name) {
    return renamed(NEXT(rename)(old, name), AT_FDCWD, old, AT_FDCWD, name);
}

EXPORT int renameat(int old_folder, const char *old, int folder, const char *name) {
    return renamed(NEXT(renameat)(old_folder, old, folder, name), old_folder, old, folder, name);
}

EXPORT int renameat2(int old_folder, const char *old, int folder, const char *name, unsigned flags) {
    __auto_type next = NEXT(renameat2);
    int result = (void *)next != lacking ? next(old_folder, old, folder, name, flags)
                                         : with_errno(SYS(renameat2, old_folder, old, folder, name, flags));
    return renamed(result, old_folder, old, folder, name);
}

static int linked(int result, int old_folder, const char *old, int folder, const char *name) {
    if (result == 0 && observing() && *old) note_existing('R', old_folder, old);
    return changed(result, folder, name);
}

EXPORT int link(const char *old, const char *name) {
    return linked(NEXT(link)(old, name), AT_FDCWD, old, AT_FDCWD, name);
}

EXPORT int linkat(int old_folder, const char *old, int folder, const char *name, int flags) {
    return linked(NEXT(linkat)(old_folder, old, folder, name, flags), old_folder, old, folder, name);
}

EXPORT int symlink(const char *target, const char *name) {
    int result = NEXT(symlink)(target, name);
    if (result == 0 && observing()) note_symlink(target, AT_FDCWD, name);
    return result;
}

EXPORT int symlinkat(const char *target, int folder, const char *name) {
    int result = NEXT(symlinkat)(target, folder, name);
    if (result == 0 && observing()) note_symlink(target, folder, name);
    return result;
}
