// periodic EVERY_NS WORK_US: wakes on a strict schedule, and burns that long each time.

#include <sched.h>
#include <sys/prctl.h>

#include "workload.h"

FRAME void job(long us) {
    for (long end = CPU_NS() + us * 1000; CPU_NS() < end;)
        SPIN(5000);
}

int main(int, char **argv) {
    // So that other work does not blur the schedule.
    sched_setscheduler(0, SCHED_FIFO, &(struct sched_param){1});
    prctl(PR_SET_TIMERSLACK, 1);
    SAY("ready");
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    for (long next = now.tv_sec * 1000000000L + now.tv_nsec;; next += NUMBER(argv[1])) {
        struct timespec at = {next / 1000000000L, next % 1000000000L};
        clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &at, 0);
        job(NUMBER(argv[2]));
    }
}
