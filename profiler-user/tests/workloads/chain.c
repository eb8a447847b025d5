// chain MS [MORE_MS]: burns in main > outer > middle > inner. With MORE_MS it then says "ready"
// and burns on. Each frame has another shape.

#ifdef SAMPLED_HERTZ
#include "sampled.h"
#else
#include "workload.h"
#endif

FRAME void inner(long ms) {
#ifdef SAMPLED_HERTZ
    BURN_SAMPLED(ms);
#else
    BURN(ms);
#endif
}

// Its size is known only at run time, so its caller is found through rbp.
FRAME void middle(long ms) {
    volatile char *room = __builtin_alloca(64 + ms % 64);
    room[0] = 1;
    inner(ms);
    KEEP_FRAME();
}

// It spans pages that are never touched.
FRAME void outer(long ms) {
    volatile char room[10000];
    room[0] = 1;
    middle(ms);
    (void)room[0];
}

int main(int argc, char **argv) {
#ifdef SAMPLED_HERTZ
    start_clock(SAMPLED_HERTZ);
#endif
    outer(NUMBER(argv[1]));
    if (argc > 2) {
        SAY("ready");
        outer(NUMBER(argv[2]));
    }
    return 0;
}
