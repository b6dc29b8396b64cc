/* `tracer PROGRAM ARGUMENT0 ARGUMENT...` becomes the program, observed if that is possible and safe. */
#include "tracer.h"

#include <asm/signal.h>

#include "log.h"
#include "programs.h"
#include "scope.h"

/* A signal whose handler lacks SA_RESTART makes a watched call fail with EINTR, and a shell gets such
 * a signal whenever a child ends. */
#define SHELLS "sh\0ash\0hush\0dash\0bash\0ksh\0mksh\0zsh\0"
/* These start setuid helpers, which a filter's no_new_privs would disarm. */
#define MOUNTERS "buildah\0nerdctl\0rootlesskit\0runc\0crun\0bwrap\0rclone\0gocryptfs\0goofys\0gcsfuse\0"

static bool would_be_disturbed(const char *program, char *const *arguments) {
    char interpreter[SHEBANG];
    /* A script whose interpreter is static is most likely a shell's. */
    if (interpreter_of(program, interpreter)) return true;
    /* Any argument, as in `busybox sh` or `timeout 9 sh`. */
    for (; *arguments; arguments++)
        if (is_among(base_name(*arguments), SHELLS MOUNTERS)) return true;
    return is_among(base_name(program), SHELLS MOUNTERS);
}

static bool trace(char *const *command) {
    if (would_be_disturbed(command[1], command + 2) || !kernel_can_trace()) return false;
    /* The supervisor keeps this mask for good. */
    uint64_t all = ~0ull, blocked;
    SYS(rt_sigprocmask, SIG_SETMASK, &all, &blocked, sizeof all);
    bool started = start_supervisor(command);
    SYS(rt_sigprocmask, SIG_SETMASK, &blocked, NULL, sizeof all);
    return started;
}

static void complain(const char *text) { SYS(write, 2, text, length_of(text)); }

__attribute__((used)) static void begin(long *stack) {
    char **command = (char **)stack + 1, **environment = command + stack[0] + 1;
    if (stack[0] < 3) SYS(exit_group, 2);
    remember_command_folders(variable(environment, "PATH="));
    log_configure(variable(environment, "WF_SEEN="));
    if (setting() && may(W_OK, setting()->log) && !is_traced_already() && !trace(command))
        note_unobserved(command[1], command + 2);

    long error = -SYS(execve, command[1], command + 2, environment);
    char number[24];
    append(append_number(number, error), "\n");
    complain(command[1]);
    complain(": cannot execute: errno ");
    complain(number);
    SYS(exit_group, error == ENOENT ? 127 : 126);
}

#if defined(__x86_64__)
__asm__(".text; .globl _start; _start: mov %rsp, %rdi; call begin");
#else
__asm__(".text; .globl _start; _start: mov x0, sp; bl begin");
#endif
