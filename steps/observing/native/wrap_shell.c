/* Wrappers of system and popen, whose exec is inside the C library and takes `environ` as it is.
 * Changing that would disturb other threads, so the command itself restores what is missing. */
#include "environment.h"
#include "log.h"
#include "process.h"

enum { LONGEST_ARGUMENT = 128 * 1024 };

static char *append_quoted(char *to, const char *text) {
    *to++ = '\'';
    for (; *text; text++)
        if (*text == '\'')
            to = append(to, "'\\''");
        else
            *to++ = *text;
    return append(to, "'");
}

/* Writes at most LONGEST_ARGUMENT bytes, or returns false. */
static bool write_command(char *to, const char *command, char *const *environment) {
    const char *seen = variable(environment, "WF_SEEN="), *preload = variable(environment, "LD_PRELOAD=");
    if (!seen || 4 * (length_of(command) + length_of(seen) + length_of(preload)) + 100 > LONGEST_ARGUMENT)
        return false;
    to = append_quoted(append(to, "export WF_SEEN="), seen);
    to = append_quoted(append(to, " LD_PRELOAD="), preload);
    append(append_quoted(append(to, "; exec /bin/sh -c "), command), " sh");
    return true;
}

struct rewritten {
    char *text;
    size_t size;
};

static void release(struct rewritten *rewritten) {
    if (rewritten->text) SYS(munmap, rewritten->text, rewritten->size);
}

static const char *observed(const char *command, struct rewritten *rewritten) {
    if (!command || !observing()) return command;
    char *const *environment = environ;
    size_t room = room_to_amend(environment, true);
    if (!room || !may(R_OK, own_object()->name)) return command;
    char *text = rewritten->text = map_memory(rewritten->size = LONGEST_ARGUMENT + room);
    if (text && write_command(text, command, amend(text + LONGEST_ARGUMENT, environment, true))) return text;
    log_loss();
    return command;
}

EXPORT int system(const char *command) {
    struct rewritten rewritten __attribute__((cleanup(release))) = {0};
    return NEXT(system)(observed(command, &rewritten));
}

EXPORT void *popen(const char *command, const char *mode) {
    struct rewritten rewritten __attribute__((cleanup(release))) = {0};
    return NEXT(popen)(observed(command, &rewritten), mode);
}
