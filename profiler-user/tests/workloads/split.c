// split ROUNDS [HERTZ]: each round burns 75 ms in heavy and 25 ms in light, as a clock of that rate
// sees it. Prints the nanoseconds in all.

#include <stdio.h>

#include "sampled.h"

FRAME void heavy(void) {
    BURN_SAMPLED(75);
}

FRAME void light(void) {
    BURN_SAMPLED(25);
}

int main(int argc, char **argv) {
    start_clock(argc > 2 ? NUMBER(argv[2]) : 997);
    for (long rounds = NUMBER(argv[1]); rounds > 0; rounds--) {
        heavy();
        light();
    }
    printf("%ld\n", sampled_ns);
    return 0;
}
