/* Which paths are worth a record. */
#pragma once
#include "path.h"

void remember_command_folders(const char *path_variable);
bool is_system_library(const char *path);
bool is_worth_logging(char kind, struct path *path);
