/* Starting to observe, and the records about the process itself: X and L. */
#include "process.h"

#include <linux/auxvec.h>

#include "events.h"
#include "log.h"
#include "scope.h"

IMPORT unsigned long getauxval(unsigned long type);
IMPORT char *program_invocation_name;

static bool started;
static uint64_t unloadings;

static void note_libraries(bool at_start) {
    const struct link_map *own = own_object(), *object = first_object();
    while (object && (object = next_object(object))) {
        uint64_t identity[] = {(uintptr_t)object, (uintptr_t)object->dynamic, LOAD(unloadings)};
        if (object == own || !is_new(hash_bytes(0, identity, sizeof identity))) continue;
        /* We hold no lock, so later on the kernel is the first to read the name. */
        const char *name = object->name;
        if (!at_start && !may(R_OK, name)) continue;
        if (name && contains(name, "/") && !is_system_library(name)) note_existing('L', AT_FDCWD, name);
    }
}

void note_later_libraries(void) {
    if (setting()) note_libraries(false);
}

static bool is_same_file(const struct stat *a, const struct stat *b) {
    return a->st_ino == b->st_ino && a->st_dev == b->st_dev;
}

static void note_own_program(bool at_start) {
    const char *executed = getauxval ? (const char *)getauxval(AT_EXECFN) : NULL;
    const char *first_argument = &program_invocation_name ? program_invocation_name : NULL;
    struct stat file, image, named;
    bool known = executed && (at_start || *executed == '/') && !after(executed, "/dev/fd/") &&
                 !after(executed, "/proc/") && stat_at(AT_FDCWD, executed, &file) == 0;
    if (known) {
        note('X', AT_FDCWD, executed, &file);
        /* For a script, the kernel puts the interpreter's path first. Other programs are spared /proc. */
        if (first_argument && (!contains(first_argument, "/") || equal(first_argument, executed))) return;
    }
    bool has_proc = stat_at(AT_FDCWD, "/proc/self/exe", &image) == 0;
    if (has_proc && known && is_same_file(&image, &file)) return;
    if (first_argument && stat_at(AT_FDCWD, first_argument, &named) == 0 &&
        (!has_proc || is_same_file(&named, &image)) && !after(first_argument, "/proc/"))
        return note('X', AT_FDCWD, first_argument, &named);
    PATH(path);
    if (has_proc && path_of_link(&path, "/proc/self/exe")) note('X', AT_FDCWD, path.text, &image);
}

static void observe(const char *wf_seen, bool at_start) {
    log_configure(wf_seen);
    if (!setting()) return;
    note_own_program(at_start);
    note_libraries(at_start);
}

static void start(char *const *environment) {
    if (!environment || __atomic_exchange_n(&started, true, __ATOMIC_ACQ_REL)) return;
    remember_command_folders(variable(environment, "PATH="));
    observe(variable(environment, "WF_SEEN="), true);
}

bool observing(void) {
    if (!LOAD(started)) start(environ);
    return setting();
}

/* Only glibc passes these arguments, and only there might we come before the C library's own start. */
__attribute__((constructor)) static void on_load(int count, char **arguments, char **environment) {
    start(environ ? environ : is_glibc() ? environment : NULL);
    /* Now the symbol tables are mapped. A forked child would have to fault them in again. */
    next_execve();
}

__attribute__((destructor)) static void on_exit(void) { note_later_libraries(); }

/* Forked children, such as Python's, leave this way and run no destructors. */
EXPORT void _exit(int status) {
    note_later_libraries();
    NEXT(_exit)(status);
    for (;;) SYS(exit_group, status);
}

EXPORT void _Exit(int status) { _exit(status); }

EXPORT int dlclose(void *handle) {
    note_later_libraries();
    void *uncached = NULL; /* libdl may itself come and go. */
    int result = ((__typeof__(&dlclose))next_function(&uncached, "dlclose", false))(handle);
    STORE(unloadings, LOAD(unloadings) + 1); /* The next library may get the same addresses. */
    return result;
}

/* This is how a child of a fork server becomes a task. */
EXPORT int setenv(const char *name, const char *value, int overwrite) {
    observing();
    bool is_ours = name && equal(name, "WF_SEEN") && (overwrite || !variable(environ, "WF_SEEN="));
    int result = NEXT(setenv)(name, value, overwrite);
    if (is_ours && result == 0) {
        STORE(started, true);
        observe(value, false);
    }
    return result;
}

/* AddressSanitizer otherwise refuses to run unless it is the first library. */
EXPORT const char *__asan_default_options(void) { return "verify_asan_link_order=0"; }
