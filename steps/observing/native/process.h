/* The life of a process that has the library loaded. */
#pragma once
#include "loader.h"

/* Every wrapper asks this, as it may be called before our constructor. */
bool observing(void);
/* L for what dlopen has loaded so far. */
void note_later_libraries(void);

void *next_execve(void);

/* python_imports.c. These take the name of a folder, or NULL for any other event. */
void watch_for_import(const char *folder_just_probed);
bool is_listed_for_import(const char *folder, const void *caller);
