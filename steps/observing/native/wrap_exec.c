/* Wrappers of the functions that run programs. An ordinary program logs itself once it has loaded the
 * library, so these only keep the library in its environment, and deal with the other programs. */
#include <stdarg.h>

#include "environment.h"
#include "events.h"
#include "log.h"
#include "process.h"
#include "programs.h"

enum { EXECVE_CHECK = 0x10000 };

typedef char *const *list;

struct launch {
    enum { EXEC, EXEC_DESCRIPTOR, EXEC_AT, SPAWN } form;
    void *next;
    bool searches; /* Whether `next` looks on the PATH for a name without a slash. */
    const char *name;
    int folder, flags;
    int *pid;
    const void *actions, *attributes;
};

static int call(const struct launch *launch, const char *name, list arguments, list environment) {
    switch (launch->form) {
    case EXEC:
        return ((int (*)(const char *, list, list))launch->next)(name, arguments, environment);
    case EXEC_DESCRIPTOR:
        return ((int (*)(int, list, list))launch->next)(launch->folder, arguments, environment);
    case EXEC_AT:
        return with_errno(SYS(execveat, launch->folder, name, arguments, environment, launch->flags));
    case SPAWN:
        return ((int (*)(int *, const char *, const void *, const void *, list, list))launch->next)(
            launch->pid, name, launch->actions, launch->attributes, arguments, environment);
    }
}

static bool search(struct path *path, const char *name) {
    const char *folder = variable(environ, "PATH=");
    if (!folder) folder = is_glibc() ? "/bin:/usr/bin" : "/usr/local/bin:/bin:/usr/bin";
    for (size_t length;; folder += length + 1) {
        struct stat status;
        length = span_before(folder, ":");
        path->length = 0;
        if (path_add(path, folder, length) && path_add(path, "/", length != 0) &&
            path_add(path, name, length_of(name)) && stat_at(AT_FDCWD, path->text, &status) == 0 &&
            S_ISREG(status.st_mode) && may(X_OK, path->text))
            return true;
        if (!folder[length]) return false;
    }
}

/* The file that will be executed, or NULL. */
static const char *program_of(const struct launch *launch, struct path *path) {
    const char *name = launch->name;
    if (!name) return NULL;
    if (launch->searches && !contains(name, "/")) return search(path, name) ? path->text : NULL;
    if (launch->form == EXEC || launch->form == SPAWN) return name;
    if (SYS(faccessat, launch->folder, name, 0) == -EFAULT) return NULL;
    return path_absolute(path, launch->folder, name) ? path->text : NULL;
}

/* Once the tracer has replaced the caller, an error can no longer be returned. Linux 6.14 and later can
 * tell beforehand, and earlier ones refuse the flag. */
static bool will_fail(const char *program, list arguments, list environment) {
    long result = SYS(execveat, AT_FDCWD, program, arguments, environment, EXECVE_CHECK);
    return result < 0 && result != -EINVAL && result != -ENOSYS && result != -EPERM;
}

/* Runs `tracer PROGRAM ARGUMENT...`, or else the program itself. */
__attribute__((noinline)) static int call_traced(const struct launch *launch, const char *program,
                                                 list arguments, list environment) {
    PATH(tracer);
    const char *library = own_object()->name;
    size_t count = count_of(arguments), size = (count + 3) * sizeof(char *);
    if (will_fail(program, arguments, environment)) return call(launch, launch->name, arguments, environment);

    /* A descriptor, or a path such as /proc/self/exe, would mean something else to the tracer. */
    bool possible = (launch->form == EXEC || launch->form == SPAWN) && count && !after(program, "/proc/") &&
                    !after(program, "/dev/fd/") && path_add(&tracer, library, base_name(library) - library) &&
                    path_add(&tracer, "tracer", length_of("tracer")) && may(X_OK, tracer.text);
    const char **longer = possible ? BORROW(size) : NULL;
    if (longer) {
        longer[0] = tracer.text;
        longer[1] = program;
        memcpy(longer + 2, arguments, (count + 1) * sizeof(char *));
        int result = call(launch, tracer.text, (list)longer, environment);
        give_back(longer, size);
        /* A spawn's file actions must not be done twice. */
        if (launch->form == SPAWN && result != E2BIG) return result;
    }
    note_unobserved(program, arguments);
    return call(launch, launch->name, arguments, environment);
}

static int run(const struct launch *launch, list arguments, list environment) {
    if (!observing() || !own_object()) return call(launch, launch->name, arguments, environment);
    note_later_libraries();

    PATH(path);
    const char *program = program_of(launch, &path);
    enum reach reach = program ? reach_of(program) : UNKNOWN;
    /* After a chroot or a change of user, the loader may not get at the library. */
    bool preload = reach != FOREIGN && may(R_OK, own_object()->name);
    if (reach == BEYOND || (reach != UNKNOWN && !preload)) note_unobserved(program, arguments);

    size_t size = room_to_amend(environment, preload);
    void *room = size ? BORROW(size) : NULL;
    if (room) environment = amend(room, environment, preload);
    int result = reach == TRACEABLE && preload ? call_traced(launch, program, arguments, environment)
                                               : call(launch, launch->name, arguments, environment);
    give_back(room, size);
    /* A spawn's file actions led to a folder where the name meant a program that we have not examined. */
    if (reach == UNKNOWN && result == 0) note('P', AT_FDCWD, launch->name, NULL);
    return result;
}

void *next_execve(void) { return NEXT_VERSION("execve", false); }

EXPORT int execve(const char *name, list arguments, list environment) {
    return run(&(struct launch){EXEC, next_execve(), false, name}, arguments, environment);
}

EXPORT int execvpe(const char *name, list arguments, list environment) {
    return run(&(struct launch){EXEC, NEXT(execvpe), true, name}, arguments, environment);
}

EXPORT int execv(const char *name, list arguments) { return execve(name, arguments, environ); }

EXPORT int execvp(const char *name, list arguments) { return execvpe(name, arguments, environ); }

EXPORT int fexecve(int descriptor, list arguments, list environment) {
    return run(&(struct launch){EXEC_DESCRIPTOR, NEXT(fexecve), false, "", descriptor}, arguments,
               environment);
}

EXPORT int execveat(int folder, const char *name, list arguments, list environment, int flags) {
    return run(&(struct launch){EXEC_AT, NULL, false, name, folder, flags}, arguments, environment);
}

#define EXEC_LISTED(function, with_array, environment)                             \
    EXPORT int function(const char *name, const char *first, ...) {                \
        va_list rest;                                                              \
        size_t count = 0;                                                          \
        va_start(rest, first);                                                     \
        for (const char *word = first; word; word = va_arg(rest, char *)) count++; \
        va_end(rest);                                                              \
        const char *arguments[count + 1];                                          \
        arguments[0] = first;                                                      \
        va_start(rest, first);                                                     \
        for (size_t i = 1; i <= count; i++) arguments[i] = va_arg(rest, char *);   \
        int result = with_array(name, (list)arguments, environment);               \
        va_end(rest);                                                              \
        return result;                                                             \
    }
EXEC_LISTED(execl, execve, environ)
EXEC_LISTED(execlp, execvpe, environ)
EXEC_LISTED(execle, execve, va_arg(rest, list))

#define SPAWNER(function, symbol, searches, old)                                                 \
    EXPORT int function(int *pid, const char *name, const void *actions, const void *attributes, \
                        list arguments, list environment) {                                      \
        struct launch launch = {SPAWN,                                                           \
                                NEXT_VERSION(symbol, old),                                       \
                                searches,                                                        \
                                name,                                                            \
                                .pid = pid,                                                      \
                                .actions = actions,                                              \
                                .attributes = attributes};                                       \
        return run(&launch, arguments, environment);                                             \
    }
#if defined(__x86_64__)
SPAWNER(new_spawn, "posix_spawn", false, false)
SPAWNER(new_spawnp, "posix_spawnp", true, false)
SPAWNER(old_spawn, "posix_spawn", false, true)
SPAWNER(old_spawnp, "posix_spawnp", true, true)
EXPORT_AS(new_spawn, "posix_spawn@@GLIBC_2.15");
EXPORT_AS(new_spawnp, "posix_spawnp@@GLIBC_2.15");
EXPORT_AS(old_spawn, "posix_spawn@" FIRST_GLIBC);
EXPORT_AS(old_spawnp, "posix_spawnp@" FIRST_GLIBC);
#else
SPAWNER(posix_spawn, "posix_spawn", false, false)
SPAWNER(posix_spawnp, "posix_spawnp", true, false)
#endif
