// Burns in COLOUR_run > COLOUR_work, and is called COLOUR while it does, and only then. The colours
// have their code at the same offsets, in frames of different sizes. As a program, it takes MS.

#include <sys/prctl.h>

#include "workload.h"

#define PASTE(first, second) first##second
#define NAMED(colour, suffix) PASTE(colour, suffix)
#define QUOTE(word) #word
#define TEXT(word) QUOTE(word)

static FRAME void NAMED(COLOUR, _work)(long ms) {
    volatile char room[ROOM];
    room[0] = 1;
    SYSCALL(SYS_prctl, PR_SET_NAME, TEXT(COLOUR), 0);
    BURN(ms);
    SYSCALL(SYS_prctl, PR_SET_NAME, "between", 0);
    (void)room[0];
}

static FRAME void NAMED(COLOUR, _run)(long ms) {
    NAMED(COLOUR, _work)(ms);
    KEEP_FRAME();
}

void (*const entry)(long) = NAMED(COLOUR, _run);

int main(int, char **argv) {
    entry(NUMBER(argv[1]));
    return 0;
}
