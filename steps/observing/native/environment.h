/* The environment that a child needs: WF_SEEN, and our library last in LD_PRELOAD. */
#pragma once
#include "system.h"

/* The bytes that `amend` needs, or 0 if the environment is as it should be.
 * Without `preload`, the library is taken out instead. */
size_t room_to_amend(char *const *environment, bool preload);
char **amend(void *room, char *const *environment, bool preload);
