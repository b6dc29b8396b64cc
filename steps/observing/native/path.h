/* A path under construction. Usual ones fit in the struct, which is small enough for any stack. */
#pragma once
#include "system.h"

struct path {
    char *text;
    size_t length;
    char small[368];
};

void path_init(struct path *path);
void path_free(struct path *path);
/* These return false if the path cannot be had. */
bool path_add(struct path *path, const char *text, size_t length);
bool path_of_link(struct path *path, const char *link);
bool path_of_descriptor(struct path *path, int descriptor); /* Or of the working folder, for AT_FDCWD. */
bool path_absolute(struct path *path, int folder, const char *name); /* An empty name means `folder`. */

#define PATH(name)                                        \
    struct path name __attribute__((cleanup(path_free))); \
    path_init(&name)
