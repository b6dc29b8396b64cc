/* Appending records, each once. */
#include "log.h"

#include <asm/signal.h>
#include <linux/resource.h>
#include <linux/uio.h>

/* All static data fits in one page, since each page touched costs every process a fault.
 * Only a process that needs more maps more. */
enum { FEW = 64, MANY = 16384, PROBES = 4 };
static uint64_t few[FEW], *many;
static uint64_t first_setting[128];
static const struct setting *current;

const struct setting *setting(void) { return LOAD(current); }

void log_configure(const char *wf_seen) {
    STORE(current, NULL);
    if (!wf_seen || *wf_seen != '/') return;
    size_t log_length = 0;
    while (wf_seen[log_length] && !after(wf_seen + log_length, "//")) log_length++;

    /* A copy, because programs write their titles over the environment. Other threads may still be
     * reading an earlier one, so none is reused. */
    size_t size = sizeof(struct setting) + sizeof "WF_SEEN=" + length_of(wf_seen) + log_length + 1;
    bool fits = !first_setting[0] && size <= sizeof first_setting;
    struct setting *fresh = fits ? (void *)first_setting : map_memory(size);
    if (!fresh) return;
    char *entry = (char *)(fresh + 1), *value = append(entry, "WF_SEEN=");
    char *log = memcpy(append(value, wf_seen) + 1, wf_seen, log_length);
    *fresh = (struct setting){entry, value + log_length, log};

    memset(few, 0, sizeof few);
    STORE(many, NULL);
    STORE(current, fresh);
}

enum outcome { KNOWN, ADDED, CROWDED };

static enum outcome add(uint64_t *table, size_t size, uint64_t hash) {
    for (size_t i = 0; i < PROBES; i++) {
        uint64_t *slot = &table[(hash + i) % size], held = LOAD(*slot);
        if (held == hash) return KNOWN;
        if (held) continue;
        STORE(*slot, hash);
        return ADDED;
    }
    return CROWDED;
}

bool is_new(uint64_t hash) {
    enum outcome outcome = add(few, FEW, hash |= 1ull << 63);
    if (outcome != CROWDED) return outcome == ADDED;
    uint64_t *table = LOAD(many);
    if (!table) {
        if (!(table = map_memory(MANY * sizeof *table))) return true;
        STORE(many, table);
    }
    if ((outcome = add(table, MANY, hash)) == CROWDED) STORE(table[hash % MANY], hash);
    return outcome != KNOWN;
}

void log_loss(void) {
    const struct setting *now = setting();
    struct stat status;
    if (now && stat_at(AT_FDCWD, now->log, &status) == 0 && S_ISREG(status.st_mode))
        SYS(fchmodat, AT_FDCWD, now->log, (status.st_mode & 0777) | S_IXUSR);
}

/* Writing past RLIMIT_FSIZE raises SIGXFSZ, which must not reach the program. */
static long write_within(uint64_t limit, int log, const struct iovec *parts, int count, size_t size) {
    struct stat status;
    if (SYS(fstat, log, &status) || status.st_size + size > limit) return -EFBIG;
    uint64_t signal = 1ull << (SIGXFSZ - 1), blocked, no_time[2] = {0, 0};
    SYS(rt_sigprocmask, SIG_BLOCK, &signal, &blocked, sizeof signal);
    long written = SYS(writev, log, parts, count);
    if (written == -EFBIG) SYS(rt_sigtimedwait, &signal, NULL, no_time, sizeof signal);
    SYS(rt_sigprocmask, SIG_SETMASK, &blocked, NULL, sizeof signal);
    return written;
}

static void write_once(const struct iovec *parts, int count) {
    const struct setting *now = setting();
    uint64_t hash = 0;
    size_t size = 0;
    for (int i = 0; i < count; i++) {
        hash = hash_bytes(hash, parts[i].iov_base, parts[i].iov_len);
        size += parts[i].iov_len;
    }
    if (!now || !is_new(hash)) return;

    long log = SYS(openat, AT_FDCWD, now->log, O_WRONLY | O_APPEND | O_CLOEXEC | O_NONBLOCK), written = -1;
    if (log == -ENOENT) { /* The task is over, or this is another machine. */
        STORE(current, NULL);
        return;
    }
    if (log >= 0) {
        struct rlimit64 limit = {RLIM64_INFINITY, RLIM64_INFINITY};
        SYS(prlimit64, 0, RLIMIT_FSIZE, NULL, &limit);
        written = limit.rlim_cur == RLIM64_INFINITY ? SYS(writev, log, parts, count)
                                                    : write_within(limit.rlim_cur, log, parts, count, size);
        SYS(close, log);
    }
    if (written != (long)size) log_loss();
}

void log_record(char kind, const struct path *path, const struct stat *status) {
    char head[72] = {kind, ' '}, *end = head + 2;
    if (status) {
        end = append(append_number(end, S_ISDIR(status->st_mode) ? -1 : status->st_size), " ");
        end =
            append(append_number(end, (uint64_t)status->st_mtime * 1000000000 + status->st_mtime_nsec), " ");
        /* An inode number may use all 64 bits. */
        if (status->st_ino >= 10) end = append_number(end, status->st_ino / 10);
        end = append(append_number(end, status->st_ino % 10), " ");
    } else {
        end = append(end, "0 0 0 ");
    }
    write_once((struct iovec[]){{head, end - head}, {path->text, path->length + 1}}, 2);
}

void log_link(const struct path *link, const struct path *target) {
    struct iovec parts[] = {
        {"K 0 0 0 ", 8}, {link->text, link->length + 1}, {"T 0 0 0 ", 8}, {target->text, target->length + 1}};
    write_once(parts, 4);
}
