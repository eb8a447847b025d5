// clock MS: spends its time in the vDSO, under main > watch_clock.

#include "workload.h"

FRAME void watch_clock(long ms) {
    struct timespec now;
    FOR_CPU_MS(ms) {
        for (int turn = 0; turn < 5000; turn++)
            clock_gettime(CLOCK_MONOTONIC, &now);
    }
}

int main(int, char **argv) {
    watch_clock(NUMBER(argv[1]));
    return 0;
}
