/* From what a program did to records. A name is relative to the descriptor `folder`, as for openat.
 * It is read, so the kernel must have accepted it: the call succeeded, or failed with ENOENT. */
#pragma once
#include "system.h"

/* A record with just this stat, which may be NULL. An empty name means `folder` itself. */
void note(char kind, int folder, const char *name, const struct stat *status);
/* A record with the present stat, if the path is of the type that the kind is about. */
void note_existing(char kind, int folder, const char *name);
/* An open that succeeded. With a descriptor of -1, the stat is taken by name. */
void note_open(int folder, const char *name, int flags, int descriptor);
/* A probe that succeeded. The stat is NULL if the probe gave none. */
void note_found(int folder, const char *name, const struct stat *status);
void note_symlink(const char *target, int folder, const char *name);
