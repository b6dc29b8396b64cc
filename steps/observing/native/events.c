#include "events.h"

#include "log.h"
#include "scope.h"

static bool locate(struct path *path, int folder, const char *name) {
    if (!name || !setting()) return false;
    if (path_absolute(path, folder, name)) return true;
    /* Nothing can be read in a folder that has been removed. */
    struct stat status;
    if (SYS(newfstatat, folder, "", &status, AT_EMPTY_PATH) == 0 && status.st_nlink) log_loss();
    return false;
}

void note(char kind, int folder, const char *name, const struct stat *status) {
    PATH(path);
    if (locate(&path, folder, name) && is_worth_logging(kind, &path)) log_record(kind, &path, status);
}

static bool is_about(char kind, const struct stat *status) {
    if (S_ISDIR(status->st_mode)) return kind != 'R' && kind != 'X' && kind != 'L' && kind != 'P';
    return S_ISREG(status->st_mode) && kind != 'D' && kind != 'G' && kind != 'F';
}

void note_existing(char kind, int folder, const char *name) {
    struct stat status;
    if (SYS(newfstatat, folder, name, &status, AT_EMPTY_PATH) == 0 && is_about(kind, &status))
        note(kind, folder, name, &status);
}

void note_open(int folder, const char *name, int flags, int descriptor) {
    if (flags & O_PATH) return note_existing('S', folder, name);
    if (flags & O_DIRECTORY) return note('F', folder, name, NULL); /* The flag is part of O_TMPFILE too. */
    int access = flags & O_ACCMODE;
    bool is_fresh = flags & O_TRUNC || (flags & O_CREAT && flags & O_EXCL);
    if (is_fresh) return note('W', folder, name, NULL);

    struct stat status;
    if (descriptor < 0 ? stat_at(folder, name, &status) : SYS(fstat, descriptor, &status)) return;
    if (!S_ISREG(status.st_mode)) return;
    if (!status.st_size && (access != O_RDONLY || flags & O_CREAT))
        note('W', folder, name, NULL);
    else
        note(access == O_RDWR ? 'U' : access == O_WRONLY ? 'A' : 'R', folder, name, &status);
}

void note_found(int folder, const char *name, const struct stat *status) {
    if (!name || !*name) return; /* That was an fstat. */
    PATH(path);
    struct stat followed;
    if (!locate(&path, folder, name) || !is_worth_logging('S', &path)) return;
    if (!status || S_ISLNK(status->st_mode)) {
        if (stat_at(folder, name, &followed)) return;
        status = &followed;
    }
    if (is_about('S', status)) log_record('S', &path, status);
}

void note_symlink(const char *target, int folder, const char *name) {
    PATH(link);
    PATH(absolute);
    if (!locate(&link, folder, name) || !is_worth_logging('K', &link)) return;
    size_t shared = *target == '/' ? 0 : base_name(link.text) - link.text;
    if (path_add(&absolute, link.text, shared) && path_add(&absolute, target, length_of(target)))
        log_link(&link, &absolute);
    else
        log_loss();
}
