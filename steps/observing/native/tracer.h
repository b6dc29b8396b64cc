/* Observing a program that makes its own system calls: see seccomp_unotify(2). */
#pragma once
#include <linux/ioctl.h>
#include <linux/seccomp.h>

#include "system.h"

/* A system call that we watch. The other members give the places of its arguments, counted from 1.
 * 0 means that it has no such argument. */
struct watched {
    int number;
    enum {
        OPEN,
        OPEN_HOW,
        CREATE,
        PROBE,
        LIST,
        EXECUTE,
        MAKE,
        REMOVE,
        TRUNCATE,
        RENAME,
        LINK,
        SYMLINK
    } action;
    unsigned char folder, name, old_folder, old_name;
};

/* traced_calls.c */
enum { MOST_WATCHED = 40 };
extern const struct watched WATCHED[];
extern const size_t WATCHED_COUNT;
/* `command` is the tracer's own: its path, the program, and the program's arguments. */
void note_call(const struct seccomp_notif *call, char *const *command);
long read_memory(int pid, uint64_t address, void *to, size_t size);

/* filter.c */
bool kernel_can_trace(void);
bool is_traced_already(void);
long install_filter(void); /* Returns the listener. */

/* supervisor.c. Puts this process and its descendants under a supervisor, or changes nothing. */
bool start_supervisor(char *const *command);
