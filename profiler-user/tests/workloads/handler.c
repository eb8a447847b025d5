// handler MS: burns in main > interrupted > (a signal's frame) > on_signal.

#include <signal.h>

#include "workload.h"

static long ms;

FRAME void on_signal(int) {
    BURN(ms);
}

FRAME void interrupted(void) {
    SYSCALL(SYS_kill, SYSCALL(SYS_getpid, 0, 0, 0), SIGUSR1, 0);
}

int main(int, char **argv) {
    ms = NUMBER(argv[1]);
    signal(SIGUSR1, on_signal);
    interrupted();
    return 0;
}
