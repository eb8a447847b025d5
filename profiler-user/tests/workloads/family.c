// family ROUNDS: starts a thread and a child that live as long as it does, and says "ready".
// Each round then starts one more thread and one more child, which burn 10 ms each.

#define _GNU_SOURCE
#include <pthread.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "workload.h"

// The old ones rest, to leave CPU time for the new.
#define BURN_AND_REST() \
    for (;;) {          \
        BURN(5);        \
        usleep(15000);  \
    }

FRAME void *old_thread(void *) {
    prctl(PR_SET_NAME, "elder");
    BURN_AND_REST();
}

FRAME void old_child(void) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    BURN_AND_REST();
}

FRAME void *new_thread(void *) {
    prctl(PR_SET_NAME, "youngster");
    BURN(10);
    return NULL;
}

FRAME void new_child(void) {
    BURN(10);
}

int main(int, char **argv) {
    pthread_t thread;
    if (fork() == 0)
        old_child();
    pthread_create(&thread, NULL, old_thread, NULL);
    SAY("ready");

    for (long rounds = NUMBER(argv[1]); rounds > 0; rounds--) {
        pthread_create(&thread, NULL, new_thread, NULL);
        pthread_join(thread, NULL);
        if (fork() == 0) {
            new_child();
            _exit(0);
        }
        wait(NULL);
    }
    return 0;
}
