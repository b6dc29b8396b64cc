/* Making paths absolute. */
#include "path.h"

enum { LARGE = 3 * LONGEST_PATH }; /* A folder, a link in it and the link's target. */

void path_init(struct path *path) {
    path->text = path->small;
    path->text[path->length = 0] = 0;
}

void path_free(struct path *path) {
    if (path->text != path->small) SYS(munmap, path->text, LARGE);
}

static size_t room(const struct path *path) { return path->text == path->small ? sizeof path->small : LARGE; }

static bool grow(struct path *path) {
    char *large = path->text == path->small ? map_memory(LARGE) : NULL;
    if (large) path->text = memcpy(large, path->small, path->length);
    return large;
}

bool path_add(struct path *path, const char *text, size_t length) {
    while (path->length + length >= room(path))
        if (!grow(path)) return false;
    memcpy(path->text + path->length, text, length);
    path->text[path->length += length] = 0;
    return true;
}

bool path_of_link(struct path *path, const char *link) {
    long length;
    while ((length = SYS(readlinkat, AT_FDCWD, link, path->text, room(path))) == (long)room(path))
        if (!grow(path)) return false;
    if (length <= 0) return false;
    path->text[path->length = length] = 0;
    return path->text[0] == '/';
}

bool path_of_descriptor(struct path *path, int descriptor) {
    if (descriptor != AT_FDCWD) {
        char link[40];
        append_number(append(link, "/proc/self/fd/"), descriptor);
        return path_of_link(path, link);
    }
    long size;
    while ((size = SYS(getcwd, path->text, room(path))) == -ERANGE)
        if (!grow(path)) return false;
    if (size <= 0) return false;
    path->length = size - 1;
    return path->text[0] == '/';
}

bool path_absolute(struct path *path, int folder, const char *name) {
    path->length = 0;
    if (*name != '/') {
        if (!path_of_descriptor(path, folder)) return false;
        if (*name && path->length > 1 && !path_add(path, "/", 1)) return false;
    }
    return path_add(path, name, length_of(name));
}
