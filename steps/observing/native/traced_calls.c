/* From another process's system calls to records. We hear of a call before it is made and never learn its
 * result, so that is foretold from the state of the files. */
#include <linux/uio.h>

#include "events.h"
#include "log.h"
#include "programs.h"
#include "scope.h"
#include "tracer.h"

const struct watched WATCHED[] = {
    {__NR_openat, OPEN, 1, 2},
    {__NR_openat2, OPEN_HOW, 1, 2},
    {__NR_newfstatat, PROBE, 1, 2},
    {__NR_statx, PROBE, 1, 2},
    {__NR_faccessat, PROBE, 1, 2},
    {__NR_faccessat2, PROBE, 1, 2},
    {__NR_getdents64, LIST, 1},
    {__NR_execve, EXECUTE, 0, 1},
    {__NR_execveat, EXECUTE, 1, 2},
    {__NR_mkdirat, MAKE, 1, 2},
    {__NR_unlinkat, REMOVE, 1, 2},
    {__NR_truncate, TRUNCATE, 0, 1},
    {__NR_renameat, RENAME, 3, 4, 1, 2},
    {__NR_renameat2, RENAME, 3, 4, 1, 2},
    {__NR_linkat, LINK, 3, 4, 1, 2},
    {__NR_symlinkat, SYMLINK, 2, 3, 0, 1},
#if defined(__x86_64__)
    {__NR_open, OPEN, 0, 1},
    {__NR_creat, CREATE, 0, 1},
    {__NR_stat, PROBE, 0, 1},
    {__NR_lstat, PROBE, 0, 1},
    {__NR_access, PROBE, 0, 1},
    {__NR_getdents, LIST, 1},
    {__NR_mkdir, MAKE, 0, 1},
    {__NR_unlink, REMOVE, 0, 1},
    {__NR_rmdir, REMOVE, 0, 1},
    {__NR_rename, RENAME, 0, 2, 0, 1},
    {__NR_link, LINK, 0, 2, 0, 1},
    {__NR_symlink, SYMLINK, 0, 2, 0, 1},
#endif
};
const size_t WATCHED_COUNT = sizeof WATCHED / sizeof *WATCHED;
_Static_assert(sizeof WATCHED / sizeof *WATCHED <= MOST_WATCHED, "the filter has no room");

/* Up to 4096 bytes. In two parts, because a string may end just before a page that is not there. */
long read_memory(int pid, uint64_t address, void *to, size_t size) {
    size_t first = 4096 - address % 4096;
    if (first > size) first = size;
    struct iovec here = {to, size},
                 there[] = {{(void *)address, first}, {(char *)address + first, size - first}};
    return SYS(process_vm_readv, pid, &here, 1, there, 2, 0);
}

static bool read_text(int pid, uint64_t address, char text[LONGEST_PATH]) {
    long size = read_memory(pid, address, text, LONGEST_PATH);
    for (long i = 0; i < size; i++)
        if (!text[i]) return true;
    return false;
}

static char *in_proc(char path[64], int pid, const char *entry) {
    append(append_number(append(path, "/proc/"), pid), entry);
    return path;
}

/* `folder` and `name` are places of arguments. */
static bool locate(struct path *path, const struct seccomp_notif *call, int folder, int name,
                   bool may_be_empty) {
    char text[LONGEST_PATH], link[64];
    text[0] = 0;
    if (name && !read_text(call->pid, call->data.args[name - 1], text)) return false;
    if (!*text && !may_be_empty) return false;
    if (equal(text, "/proc/self/exe"))
        return may_be_empty && path_of_link(path, in_proc(link, call->pid, "/exe"));
    if (*text != '/') {
        int descriptor = folder ? (int)call->data.args[folder - 1] : AT_FDCWD;
        in_proc(link, call->pid, descriptor == AT_FDCWD ? "/cwd" : "/fd/");
        if (descriptor != AT_FDCWD) append_number(link + length_of(link), descriptor);
        if (!path_of_link(path, link) || !path_add(path, "/", *text && path->length > 1)) return false;
    }
    return path_add(path, text, length_of(text));
}

static bool exists(const struct path *path) {
    struct stat status;
    return SYS(newfstatat, AT_FDCWD, path->text, &status, AT_SYMLINK_NOFOLLOW) == 0;
}

static bool has_writable_folder(const struct path *path) {
    PATH(folder);
    size_t length = path->length;
    while (length > 1 && path->text[length - 1] == '/') length--;
    while (length > 1 && path->text[length - 1] != '/') length--;
    return path_add(&folder, path->text, length) && may(W_OK, folder.text);
}

static bool can_be_made(const struct path *path) { return !exists(path) && has_writable_folder(path); }

static void foretell_open(const struct path *path, int flags) {
    int mode = flags & O_ACCMODE;
    int needs = flags & O_PATH ? 0 : mode == O_RDONLY ? R_OK : mode == O_WRONLY ? W_OK : R_OK | W_OK;
    long result = SYS(faccessat, AT_FDCWD, path->text, needs);
    if (result == -ENOENT)
        return note(flags & O_CREAT && has_writable_folder(path) ? 'W' : 'M', AT_FDCWD, path->text, NULL);
    if (result || (flags & O_CREAT && flags & O_EXCL)) return;
    /* The loader's opens, which the library does not see either. */
    if (is_system_library(path->text) && contains(base_name(path->text), ".so")) return;
    note_open(AT_FDCWD, path->text, flags, -1);
}

static void foretell_probe(const struct path *path) {
    struct stat status;
    long result = stat_at(AT_FDCWD, path->text, &status);
    if (result == 0) note_found(AT_FDCWD, path->text, &status);
    if (result == -ENOENT) note('M', AT_FDCWD, path->text, NULL);
}

/* Arguments are relative to the process's working folder. */
static bool enter_folder_of(int pid) {
    char link[64];
    return SYS(chdir, in_proc(link, pid, "/cwd")) == 0;
}

static void foretell_exec(int pid, const char *program, uint64_t arguments) {
    enter_folder_of(pid);
    enum reach reach = reach_of(program);
    if (reach == PRELOADED || reach == TRACEABLE) note_program(program);
    if (reach == BEYOND || reach == FOREIGN) {
        char argument[LONGEST_PATH];
        uint64_t address;
        note_unobserved(program, NULL);
        while (read_memory(pid, arguments += sizeof address, &address, sizeof address) > 0 && address)
            if (read_text(pid, address, argument)) note_argument(argument);
    }
    SYS(chdir, "/");
}

static void note_command_line(int pid) {
    char link[64], argument[LONGEST_PATH];
    long file = SYS(openat, AT_FDCWD, in_proc(link, pid, "/cmdline"), O_RDONLY), size;
    if (file < 0) return;
    for (size_t at = 0; (size = SYS(pread64, file, argument, sizeof argument - 1, at)) > 0;) {
        argument[size] = 0;
        if (at) note_argument(argument);
        at += length_of(argument) + 1;
    }
    SYS(close, file);
}

/* Under Yama, that is the case for the program's children. */
static void note_unreadable(int pid, const char *ancestor) {
    PATH(program);
    char link[64];
    bool known = path_of_link(&program, in_proc(link, pid, "/exe"));
    if (!is_new(hash_bytes(pid, program.text, program.length))) return;
    if (!known && *ancestor != '/') return log_loss();
    note_unobserved(known ? program.text : ancestor, NULL);
    if (enter_folder_of(pid)) note_command_line(pid);
    SYS(chdir, "/");
}

static bool is_ours(const char *path, const char *tracer) {
    size_t folder = base_name(tracer) - tracer;
    return same_bytes(path, tracer, folder) && is_among(path + folder, "tracer\0observer.so\0");
}

void note_call(const struct seccomp_notif *call, char *const *command) {
    const struct watched *how = WATCHED;
    while (how->number != call->data.nr) how++;
    const __u64 after_name = call->data.args[how->name];
    char target[LONGEST_PATH];
    uint64_t flags;

    PATH(path);
    PATH(old);
    if (!locate(&path, call, how->folder, how->name, how->action == LIST || how->action == EXECUTE)) {
        long result = read_memory(call->pid, call->data.instruction_pointer, target, 1);
        if (result < 0 && result != -ESRCH && result != -EFAULT) note_unreadable(call->pid, command[1]);
        return;
    }
    if (is_ours(path.text, command[0])) return;

    switch (how->action) {
    case OPEN:
        return foretell_open(&path, after_name);
    case OPEN_HOW:
        if (read_memory(call->pid, after_name, &flags, sizeof flags) > 0) foretell_open(&path, flags);
        return;
    case CREATE:
        return foretell_open(&path, O_WRONLY | O_CREAT);
    case PROBE:
        return foretell_probe(&path);
    case LIST:
        return note_existing('D', AT_FDCWD, path.text);
    case EXECUTE:
        return foretell_exec(call->pid, path.text, after_name);
    case SYMLINK:
        if (can_be_made(&path) && read_text(call->pid, call->data.args[how->old_name - 1], target))
            note_symlink(target, AT_FDCWD, path.text);
        return;
    case MAKE:
        if (!can_be_made(&path)) return;
        break;
    case REMOVE:
        if (!exists(&path) || !has_writable_folder(&path)) return;
        break;
    case TRUNCATE:
        if (!may(W_OK, path.text)) return;
        break;
    case RENAME:
        if (!locate(&old, call, how->old_folder, how->old_name, false) || !exists(&old)) return;
        if (!has_writable_folder(&old) || !has_writable_folder(&path)) return;
        note('W', AT_FDCWD, old.text, NULL);
        break;
    case LINK:
        if (!locate(&old, call, how->old_folder, how->old_name, true) || !exists(&old) || !can_be_made(&path))
            return;
        note_existing('R', AT_FDCWD, old.text);
    }
    note('W', AT_FDCWD, path.text, NULL);
}
