/* The log of what a task used.
 *
 * WF_SEEN is "/".join([log, own_folder, ...]), so that "//" separates these absolute paths. The log must
 * exist. A record is `KIND size mtime_ns inode path NUL`, with a size of -1 for a folder and zeros where
 * there is no stat. The path is as the program spelled it, made absolute.
 *
 *   R  file read                        X  program run
 *   U  file opened to be updated        L  shared library loaded
 *   W  path made, written or removed    P  program run whose reads are not observed
 *   D  folder listed                    K  symbolic link made
 *   S  looked for and found             T  its target, always straight after K
 *   M  looked for and missing           F  path entered or resolved, so its links no longer show
 *   A  file opened to be added to       G  folder listed by bash, for a glob
 *   I  folder listed for a Python import
 *
 * If a record is lost (a full disk, RLIMIT_FSIZE, no free descriptor), the log is made executable by its
 * owner: that takes neither space nor a descriptor. */
#pragma once
#include "path.h"

struct setting {
    const char *entry; /* "WF_SEEN=..." */
    const char *own;   /* "//first//second", or empty */
    const char *log;
};

/* NULL while nothing is observed. */
const struct setting *setting(void);
void log_configure(const char *wf_seen);

void log_record(char kind, const struct path *path, const struct stat *status);
void log_link(const struct path *link, const struct path *target);
void log_loss(void);
/* Whether this process has not yet been here since it was configured. It may forget, but never invents. */
bool is_new(uint64_t hash);
