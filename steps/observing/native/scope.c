#include "scope.h"

#include "log.h"

#define MACHINE "/proc\0/sys\0/dev\0/run\0/etc\0/usr/lib/locale\0/usr/share/locale\0/usr/share/zoneinfo\0"
#define MOUNTED "/dev/shm\0/run/media\0"
#define COMMANDS "/usr/bin\0/usr/sbin\0/bin\0/sbin\0"

static uint32_t command_folders[96]; /* Hashes. */
static size_t command_folder_count;

static uint32_t hash_folder(const char *folder, size_t length) {
    while (length && folder[length - 1] == '/') length--;
    return (uint32_t)hash_bytes(0, folder, length);
}

void remember_command_folders(const char *list) {
    while (list && *list && command_folder_count < sizeof command_folders / sizeof *command_folders) {
        size_t length = span_before(list, ":");
        if (*list == '/') command_folders[command_folder_count++] = hash_folder(list, length);
        list += length + (list[length] != 0);
    }
}

static bool is_in_command_folder(const char *path) {
    uint32_t hash = hash_folder(path, base_name(path) - path);
    for (size_t i = 0; i < command_folder_count; i++)
        if (command_folders[i] == hash) return true;
    return false;
}

static bool is_under(const char *path, const char *folders) {
    for (; *folders; folders += length_of(folders) + 1) {
        const char *rest = after(path, folders);
        if (rest && (!*rest || *rest == '/')) return true;
    }
    return false;
}

static bool climbs(const char *path) {
    for (; *path; path++)
        if (*path == '/' && path[1] == '.' && path[2] == '.' && (!path[3] || path[3] == '/')) return true;
    return false;
}

bool is_system_library(const char *path) {
    const char *rest = after(path, "/usr/") ? path + 4 : path;
    return is_under(rest, "/lib\0/lib32\0/lib64\0/libx32\0/libexec\0") && !climbs(path);
}

/* Steps through "//first//second", and returns the length of the folder at `*folder`, or 0 at the end. */
static size_t next_own(const char **folder, size_t previous) {
    if (!*(*folder += previous)) return 0;
    size_t length = 0;
    for (++*folder; (*folder)[length] && !after(*folder + length, "//");) length++;
    return length;
}

/* The length of the own folder that the path lies in, or 0. */
static size_t own_part(const char *own, const char *path) {
    for (size_t length = 0; (length = next_own(&own, length));)
        if (same_bytes(path, own, length) && (!path[length] || path[length] == '/')) return length;
    return 0;
}

static bool is_above_own(const char *own, const struct path *path) {
    size_t end = path->length;
    while (end && path->text[end - 1] == '/') end--;
    for (size_t length = 0; (length = next_own(&own, length));)
        if (end < length && own[end] == '/' && same_bytes(path->text, own, end)) return true;
    return false;
}

static bool has_link_after(struct path *path, size_t start) {
    for (size_t end = start + 1; end <= path->length; end++) {
        char held = path->text[end], ignored;
        if (held && held != '/') continue;
        path->text[end] = 0;
        long result = SYS(readlinkat, AT_FDCWD, path->text, &ignored, 1);
        path->text[end] = held;
        if (result != -EINVAL) return true;
    }
    return false;
}

/* Not inlined, so that its buffer is on the stack only when it is needed. */
__attribute__((noinline)) static bool leads_outside(const char *own, const char *path) {
    PATH(real);
    long descriptor = SYS(openat, AT_FDCWD, path, O_PATH | O_CLOEXEC);
    if (descriptor < 0) return true;
    bool known = path_of_descriptor(&real, descriptor);
    SYS(close, descriptor);
    return !known || !own_part(own, real.text);
}

bool is_worth_logging(char kind, struct path *path) {
    const struct setting *now = setting();
    const char *text = path->text;
    if (!now || equal(text, now->log)) return false;
    if (kind == 'X' || kind == 'P' || climbs(text)) return true;

    size_t own = own_part(now->own, text);
    if (own) {
        if (kind != 'R' && kind != 'U' && kind != 'D' && kind != 'G') return kind == 'K';
        /* A process's first look into /proc costs far more than asking whether there is a link at all. */
        return has_link_after(path, own) && leads_outside(now->own, text);
    }
    if ((is_under(text, MACHINE) && !is_under(text, MOUNTED)) || contains(text, "/gconv/")) return false;
    if (kind != 'S' && kind != 'M') return true;
    if (is_under(text, COMMANDS) || is_system_library(text) || is_in_command_folder(text)) return false;
    return kind == 'M' || !is_above_own(now->own, path);
}
