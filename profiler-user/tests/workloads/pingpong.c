// pingpong CPUS TRIPS: two threads, on 1 or 2 CPUs, pass a byte to and fro through pipes. It says
// "ready". For each byte on standard input it then makes TRIPS round trips, and prints the
// nanoseconds that they took.

#define _GNU_SOURCE
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <unistd.h>

#include "workload.h"

static int there[2], back[2];

static long now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000L + now.tv_nsec;
}

static void pin(pthread_t thread, const cpu_set_t *allowed, long nth) {
    cpu_set_t only = {0};
    for (int cpu = 0; cpu < CPU_SETSIZE; cpu++)
        if (CPU_ISSET(cpu, allowed) && nth-- == 0)
            CPU_SET(cpu, &only);
    pthread_setaffinity_np(thread, sizeof only, &only);
}

FRAME void *pong(void *) {
    for (char byte; read(there[0], &byte, 1) == 1 && write(back[1], &byte, 1) == 1;) {}
    return NULL;
}

FRAME void ping(long trips) {
    for (char byte = 0; trips-- && write(there[1], &byte, 1) == 1 && read(back[0], &byte, 1) == 1;) {}
}

int main(int, char **argv) {
    pthread_t partner;
    cpu_set_t allowed;
    if (pipe(there) || pipe(back) || sched_getaffinity(0, sizeof allowed, &allowed))
        return 1;
    pthread_create(&partner, NULL, pong, NULL);
    pin(pthread_self(), &allowed, 0);
    pin(partner, &allowed, NUMBER(argv[1]) - 1);
    SAY("ready");
    while (getchar() != EOF) {
        long start = now_ns();
        ping(NUMBER(argv[2]));
        dprintf(1, "%ld\n", now_ns() - start);
    }
    return 0;
}
