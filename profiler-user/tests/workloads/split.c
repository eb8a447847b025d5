// split ROUNDS: each round burns 75 ms in heavy and 25 ms in light. Prints its CPU nanoseconds.

#include <stdio.h>

#include "workload.h"

FRAME void heavy(void) {
    BURN(75);
}

FRAME void light(void) {
    BURN(25);
}

int main(int, char **argv) {
    for (long rounds = NUMBER(argv[1]); rounds > 0; rounds--) {
        heavy();
        light();
    }
    printf("%ld\n", CPU_NS());
    return 0;
}
