/* The seccomp filter that hands the watched calls to the supervisor. */
#include <linux/audit.h>
#include <linux/filter.h>
#include <linux/prctl.h>
#include <linux/utsname.h>

#include "log.h"
#include "tracer.h"

#if defined(__x86_64__)
#define OUR_CALLS AUDIT_ARCH_X86_64
#else
#define OUR_CALLS AUDIT_ARCH_AARCH64
#endif

static int take_number(const char **text) {
    int number = 0;
    for (; **text >= '0' && **text <= '9'; ++*text) number = number * 10 + **text - '0';
    if (**text) ++*text;
    return number;
}

/* Before Linux 5.9, a supervisor is not told that its last process has gone. */
bool kernel_can_trace(void) {
    struct new_utsname system;
    if (SYS(uname, &system)) return false;
    const char *release = system.release;
    int major = take_number(&release);
    return major * 1000 + take_number(&release) >= 5009;
}

/* A process cannot have two listeners. To say that the one it has writes to this task's log, the filter
 * gives an answer of its own when asked for the group of this impossible pid. */
static uint32_t password(void) {
    return (uint32_t)hash_bytes(0, setting()->entry, length_of(setting()->entry)) | 1u << 31;
}

bool is_traced_already(void) { return SYS(getpgid, password()) == -EALREADY; }

#define READ(member) \
    (struct sock_filter) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, member))
#define SKIP(value, if_equal, if_not) \
    (struct sock_filter) BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, value, if_equal, if_not)
#define ANSWER(value) (struct sock_filter) BPF_STMT(BPF_RET | BPF_K, value)

static long install(const struct sock_fprog *filter) {
    /* Without SPEC_ALLOW, older kernels slow the program down with defences meant for sandboxes. */
    long flags = SECCOMP_FILTER_FLAG_NEW_LISTENER | SECCOMP_FILTER_FLAG_SPEC_ALLOW;
    long listener =
        SYS(seccomp, SECCOMP_SET_MODE_FILTER, flags | SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV, filter);
    return listener == -EINVAL ? SYS(seccomp, SECCOMP_SET_MODE_FILTER, flags, filter) : listener;
}

long install_filter(void) {
    struct sock_filter steps[MOST_WATCHED + 10], *step = steps;
    *step++ = READ(arch);
    *step++ = SKIP(OUR_CALLS, 1, 0);
    *step++ = ANSWER(SECCOMP_RET_ALLOW);
    *step++ = READ(nr);
    for (size_t i = 0; i < WATCHED_COUNT; i++) *step++ = SKIP(WATCHED[i].number, WATCHED_COUNT - i + 4, 0);
    *step++ = SKIP(__NR_getpgid, 0, 3);
    *step++ = READ(args[0]);
    *step++ = SKIP(password(), 0, 1);
    *step++ = ANSWER(SECCOMP_RET_ERRNO | EALREADY);
    *step++ = ANSWER(SECCOMP_RET_ALLOW);
    *step++ = ANSWER(SECCOMP_RET_USER_NOTIF);

    struct sock_fprog filter = {step - steps, steps};
    long listener = install(&filter);
    if (listener == -EACCES && SYS(prctl, PR_SET_NO_NEW_PRIVS, 1) == 0) listener = install(&filter);
    return listener;
}
