// deep DEPTH MS: burns in main > descend (DEPTH times) > bottom.

#include "workload.h"

FRAME void bottom(long ms) {
    BURN(ms);
}

FRAME void descend(long depth, long ms) {
    volatile long room[3];
    room[0] = depth;
    if (depth > 1)
        descend(depth - 1, ms);
    else
        bottom(ms);
    (void)room[0];
}

int main(int, char **argv) {
    descend(NUMBER(argv[1]), NUMBER(argv[2]));
    return 0;
}
