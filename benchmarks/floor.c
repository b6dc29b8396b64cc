/* The least that any engine with wf's guarantees could do for the benchmark's fan or chain.
 *
 *     floor TASKS WORKERS OBSERVER
 *
 * Each task gets a folder, a script and a log, runs in a new bash under the observer, and is renamed into
 * place. Nothing is loaded, checked, hashed or journalled. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

extern char **environ;

static void require(int condition) {
    if (!condition) perror("floor"), exit(1);
}

static void run(const char *top, int task) {
    char folder[4000], work[4096], script[4096], log[4096], place[4096], seen[8192];
    sprintf(folder, "%s/results/%d", top, task);
    sprintf(work, "%s/work", folder);
    sprintf(script, "%s/script.sh", folder);
    sprintf(log, "%s/log", folder);
    sprintf(place, "%s/out/%d", top, task);
    sprintf(seen, "%s/results/seen/%s", top, folder);
    require(!mkdir(folder, 0777) && !mkdir(work, 0777) && !setenv("WF_SEEN", seen, 1));
    int file = creat(script, 0666);
    require(dprintf(file, "set -euo pipefail\ncd %s\ncat %s/p.yaml > t\n", work, top) > 0 && !close(file));

    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_addopen(&actions, 1, log, O_WRONLY | O_CREAT, 0666);
    posix_spawn_file_actions_adddup2(&actions, 1, 2);
    posix_spawnattr_t attributes;
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID);
    int child, status;
    require(!posix_spawn(&child, "/bin/bash", &actions, &attributes, (char *[]){"bash", script, NULL}, environ));
    posix_spawn_file_actions_destroy(&actions);
    require(waitpid(child, &status, 0) == child && !status);
    require(!rename(work, place) && !symlink(place, work));
}

int main(int count, char **words) {
    require(count == 4 && !mkdir("results", 0777) && !close(creat("results/seen", 0666)));
    int tasks = atoi(words[1]), workers = atoi(words[2]), status, failed = 0;
    char *top = get_current_dir_name();
    setenv("LD_PRELOAD", words[3], 1);
    for (int worker = 0; worker < workers; worker++)
        if (!fork()) {
            for (int task = worker; task < tasks; task += workers) run(top, task);
            return 0;
        }
    while (wait(&status) > 0) failed |= status;
    return failed != 0;
}
