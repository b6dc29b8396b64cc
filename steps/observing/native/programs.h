/* Telling, before an exec, how a program can be observed. */
#pragma once
#include "system.h"

enum reach {
    UNKNOWN,   /* The exec will fail, or the format is none that we know. */
    PRELOADED, /* The library will see what it does. */
    TRACEABLE, /* Static or Go: it makes its own system calls. */
    BEYOND,    /* Privileged, unreadable, or working elsewhere. */
    FOREIGN,   /* Beyond reach, and its loader would complain of the library. */
};

enum { SHEBANG = 256 };

enum reach reach_of(const char *program);
bool interpreter_of(const char *program, char interpreter[SHEBANG]); /* False unless it is a script. */
/* X for the program and, if it is a script, its interpreters. */
void note_program(const char *program);
/* Those, P, and R for the arguments that name files. */
void note_unobserved(const char *program, char *const *arguments);
void note_argument(const char *argument);
