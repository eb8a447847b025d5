// naps MODE: spends time off the CPU. A timed function prints its name and the microseconds for
// which it did not run, by its own clocks.
//   timed     0.9 s in `long_nap` at one go, then 0.3 s in `short_naps` in six
//   rival     burns in `toil` on a CPU that a child wants too, then `short_naps`
//   restless  2,000 of the shortest sleeps in `fidget`, then `long_nap`
//   bursts N  N times: ten sleeps of 1 ms in `winks`, then one of 0.5 s in `half_second`
//   flicker   for a second, the shortest sleeps, by turns under `left_outer` and `right_outer`
//   relapse   `fidget`, then says "ready", and sleeps in `hibernate`
//   migrant   moves to each CPU in turn in `wander`, twice over
//   forever   says "ready", and sleeps in `hibernate`

#define _GNU_SOURCE
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "sampled.h"

#define SLEEP_US(us) SYSCALL(SYS_nanosleep, (&(struct timespec){0, (us) * 1000L}), 0, 0)

#define WALL_NS()                                               \
    ({                                                          \
        struct timespec wall_;                                  \
        SYSCALL(SYS_clock_gettime, CLOCK_MONOTONIC, &wall_, 0); \
        wall_.tv_sec * 1000000000L + wall_.tv_nsec;             \
    })

// The clocks are read inside the function, so that a preemption cannot fall between the two views.
// Reading CPU time invites one, so the wall clock comes first and last.
#define TIMED(name, RUN_NS, work)                \
    FRAME long name(void) {                      \
        long start = WALL_NS();                  \
        long ran = -RUN_NS();                    \
        work;                                    \
        ran += RUN_NS();                         \
        return (WALL_NS() - start - ran) / 1000; \
    }
#define REPORT(name) printf(#name " %ld\n", name())

TIMED(long_nap, CPU_NS, SLEEP_US(900000))
TIMED(short_naps, CPU_NS, for (int turn = 0; turn < 6; turn++) SLEEP_US(50000))
TIMED(fidget, CPU_NS, for (int turn = 0; turn < 2000; turn++) SLEEP_US(1))
TIMED(winks, CPU_NS, for (int turn = 0; turn < 10; turn++) SLEEP_US(1000))
TIMED(half_second, CPU_NS, SLEEP_US(500000))
// What a hypervisor steals from a running thread is no wait.
TIMED(toil, TASK_NS, BURN(300))

FRAME void hibernate(void) {
    for (;;)
        SYSCALL(SYS_pause, 0, 0, 0);
}

// Both sides have frames of one size, so that a stack that is read too late still unwinds.
#define SIDE(side)                  \
    FRAME void side##_inner(void) { \
        SLEEP_US(1);                \
    }                               \
    FRAME void side##_outer(void) { \
        side##_inner();             \
        KEEP_FRAME();               \
    }
SIDE(left)
SIDE(right)

static void pin(int cpu) {
    cpu_set_t only = {0};
    CPU_SET(cpu, &only);
    sched_setaffinity(0, sizeof only, &only);
}

FRAME void wander(void) {
    cpu_set_t allowed;
    sched_getaffinity(0, sizeof allowed, &allowed);
    for (int turn = 0; turn < 2 * CPU_SETSIZE; turn++)
        if (CPU_ISSET(turn % CPU_SETSIZE, &allowed))
            pin(turn % CPU_SETSIZE);
}

#define IS(mode) (__builtin_strcmp(argv[1], mode) == 0)

int main(int, char **argv) {
    if (IS("timed")) {
        REPORT(long_nap);
        REPORT(short_naps);
    } else if (IS("rival")) {
        pin(sched_getcpu());
        pid_t rival = fork();
        if (rival == 0) {
            prctl(PR_SET_PDEATHSIG, SIGKILL);
            BURN(60000);
            _exit(0);
        }
        start_clock(997);
        REPORT(toil);
        kill(rival, SIGKILL);
        REPORT(short_naps);
    } else if (IS("restless")) {
        REPORT(fidget);
        REPORT(long_nap);
    } else if (IS("bursts")) {
        long short_us = 0, long_us = 0;
        for (long left = NUMBER(argv[2]); left > 0; left--)
            short_us += winks(), long_us += half_second();
        printf("winks %ld\nhalf_second %ld\n", short_us, long_us);
    } else if (IS("flicker")) {
        prctl(PR_SET_TIMERSLACK, 10000);
        for (long end = WALL_NS() + 1000000000; WALL_NS() < end;)
            left_outer(), right_outer();
    } else if (IS("migrant")) {
        wander();
    } else {
        if (IS("relapse"))
            fidget();
        SAY("ready");
        hibernate();
    }
    return 0;
}
