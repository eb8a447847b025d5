// churn FOLDER BINARIES PROCESSES MS: runs FOLDER/0, FOLDER/1 and so on in turn, evenly over MS.
// With no arguments, it is one of those: it burns 2 ms in main > brief.

#include "workload.h"

#include <spawn.h>
#include <stdio.h>
#include <sys/wait.h>
#include <time.h>

FRAME void brief(void) {
    BURN(2);
}

int main(int count, char **argv) {
    if (count == 1) {
        brief();
        return 0;
    }
    long binaries = NUMBER(argv[2]), processes = NUMBER(argv[3]);
    long step = NUMBER(argv[4]) * 1000000 / processes;
    struct timespec next;
    clock_gettime(CLOCK_MONOTONIC, &next);
    for (long turn = 0; turn < processes; turn++) {
        char path[4096];
        snprintf(path, sizeof path, "%s/%ld", argv[1], turn % binaries);
        pid_t child;
        int status;
        if (posix_spawn(&child, path, NULL, NULL, (char *[]){path, NULL}, (char *[]){NULL}) ||
            waitpid(child, &status, 0) < 0 || status)
            return 1;
        next.tv_nsec += step;
        next.tv_sec += next.tv_nsec / 1000000000;
        next.tv_nsec %= 1000000000;
        clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &next, NULL);
    }
    return 0;
}
