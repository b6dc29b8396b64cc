/* The process that is told of each watched call and lets it go on.
 *
 * A filter cannot be removed, and without a supervisor its calls fail. So everything that could go wrong
 * is tried before the program's process gets one. */
#include <linux/poll.h>
#include <linux/prctl.h>
#include <linux/uio.h>
#include <linux/wait.h>

#include "tracer.h"

/* The kernel's headers leave these to the C library. */
enum { AF_UNIX = 1, SOCK_SEQPACKET = 5, SOL_SOCKET = 1, SCM_RIGHTS = 1, MSG_NOSIGNAL = 0x4000 };

struct rights {
    size_t length;
    int level, type, descriptor;
};

struct message {
    void *name;
    int name_length;
    struct iovec *parts;
    size_t part_count;
    struct rights *rights;
    size_t rights_length;
    int flags;
};

/* Sends or receives a descriptor, according to `call`. Returns it, or -1. */
static int pass_descriptor(long call, int socket, int descriptor) {
    char byte = 0;
    struct rights rights = {offsetof(struct rights, descriptor) + sizeof(int), SOL_SOCKET, SCM_RIGHTS,
                            descriptor};
    struct message message = {NULL, 0, &(struct iovec){&byte, 1}, 1, &rights, sizeof rights};
    return SYS_PADDED(call, socket, &message, MSG_NOSIGNAL, 0, 0, 0) == 1 ? rights.descriptor : -1;
}

static bool tell(int socket, int number) {
    return SYS(sendto, socket, &number, sizeof number, MSG_NOSIGNAL) > 0;
}

static int hear(int socket) {
    int number = 0;
    SYS(read, socket, &number, sizeof number);
    return number;
}

static void serve(int listener, char *const *command) {
    SYS(ioctl, listener, SECCOMP_IOCTL_NOTIF_SET_FLAGS, SECCOMP_USER_NOTIF_FD_SYNC_WAKE_UP);
    for (;;) {
        struct pollfd waiting = {listener, POLLIN};
        if (SYS(ppoll, &waiting, 1, NULL) <= 0) continue;
        if (waiting.revents & (POLLHUP | POLLNVAL)) return;
        struct seccomp_notif call = {0};
        if (!(waiting.revents & POLLIN) || SYS(ioctl, listener, SECCOMP_IOCTL_NOTIF_RECV, &call)) continue;
        /* First, so that the log is complete by the time that the program ends. */
        note_call(&call, command);
        struct seccomp_notif_resp answer = {.id = call.id, .flags = SECCOMP_USER_NOTIF_FLAG_CONTINUE};
        SYS(ioctl, listener, SECCOMP_IOCTL_NOTIF_SEND, &answer);
    }
}

static bool can_look_into(int pid) {
    char path[40], byte;
    struct stat ours, theirs;
    append(append_number(append(path, "/proc/"), pid), "/exe");
    return read_memory(pid, (uintptr_t)WATCHED, &byte, 1) == 1 && stat_at(AT_FDCWD, path, &theirs) == 0 &&
           stat_at(AT_FDCWD, "/proc/self/exe", &ours) == 0 && ours.st_ino == theirs.st_ino;
}

static void supervise(int socket, char *const *command) {
    int pid = tell(socket, SYS(getpid, 0)) ? hear(socket) : 0;
    if (!pid || !tell(socket, can_look_into(pid))) return;
    int listener = pass_descriptor(__NR_recvmsg, socket, -1);
    SYS(close, socket);
    if (listener >= 0) serve(listener, command);
}

/* With no signal at its end, so that the program inherits no pending SIGCHLD. */
static long quiet_fork(void) { return SYS(clone, 0); }

/* Runs in a child that ends at once. That orphans the supervisor, and shows whether a filter can be had. */
static bool detach_supervisor(int socket, char *const *command) {
    if (socket != 0 && SYS(dup3, socket, 0, 0) < 0) return false;
    if (SYS(close_range, 1, ~0u, 0) || SYS(setsid, 0) < 0 || SYS(chdir, "/")) return false;
    long supervisor = quiet_fork();
    if (supervisor == 0) {
        supervise(0, command);
        SYS(exit_group, 0);
    }
    return supervisor > 0 && install_filter() >= 0;
}

static bool adopts_orphans(void) {
    int is_subreaper = 0;
    SYS(prctl, PR_GET_CHILD_SUBREAPER, &is_subreaper);
    return is_subreaper || SYS(getpid, 0) == 1;
}

static bool hand_over(int socket) {
    int supervisor = hear(socket);
    if (!supervisor) return false;
    SYS(prctl, PR_SET_PTRACER, supervisor); /* Yama lets only ancestors read memory unasked. */
    long listener = tell(socket, SYS(getpid, 0)) && hear(socket) ? install_filter() : -1;
    if (listener < 0) return false;
    pass_descriptor(__NR_sendmsg, socket, listener);
    SYS(close, listener);
    return true;
}

bool start_supervisor(char *const *command) {
    int ends[2], status = -1;
    /* A program that waited for all its children would wait for the supervisor, which waits for it. */
    if (adopts_orphans() || SYS(socketpair, AF_UNIX, SOCK_SEQPACKET, 0, ends)) return false;
    long child = quiet_fork();
    if (child == 0) SYS(exit_group, !detach_supervisor(ends[1], command));
    SYS(close, ends[1]);
    if (child > 0) SYS(wait4, child, &status, __WALL, NULL);
    bool started = status == 0 && hand_over(ends[0]);
    SYS(close, ends[0]);
    return started;
}
