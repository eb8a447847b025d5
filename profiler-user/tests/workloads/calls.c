// calls MODE: calls getppid in `knock`, 700 times under `often` and 300 times under `seldom`.
//   once     just that
//   family   `often` runs in a child and `seldom` in a thread
//   wait     says "ready", and starts when standard input ends
//   flood    calls it 2,000,000 times under main

#include <pthread.h>
#include <sys/wait.h>
#include <unistd.h>

#include "workload.h"

FRAME void knock(void) {
    SYSCALL(SYS_getppid, 0, 0, 0);
}

FRAME void often(void) {
    for (int turn = 0; turn < 700; turn++)
        knock();
    KEEP_FRAME();
}

FRAME void *seldom(void *) {
    for (int turn = 0; turn < 300; turn++)
        knock();
    return NULL;
}

#define IS(mode) (__builtin_strcmp(argv[1], mode) == 0)

int main(int, char **argv) {
    if (IS("flood")) {
        for (int turn = 0; turn < 2000000; turn++)
            knock();
    } else if (IS("family")) {
        if (fork() == 0) {
            often();
            _exit(0);
        }
        wait(NULL);
        pthread_t thread;
        pthread_create(&thread, NULL, seldom, NULL);
        pthread_join(thread, NULL);
    } else {
        if (IS("wait")) {
            char byte;
            SAY("ready");
            SYSCALL(SYS_read, 0, &byte, 1);
        }
        often();
        seldom(NULL);
    }
    return 0;
}
