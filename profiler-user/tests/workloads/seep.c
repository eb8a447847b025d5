// seep ROUNDS [BURST]: in each round, leak keeps 200 bytes and churn frees 4,000 at once. With BURST
// it is a service: it says "ready", waits for a line, naps after so many rounds, says "done", and waits.

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "workload.h"

void *volatile last;

FRAME void leak(void) {
    last = memset(malloc(200), 1, 200);
}

FRAME void churn(void) {
    last = memset(malloc(4000), 1, 4000);
    free(last);
    KEEP_FRAME();
}

int main(int argc, char **argv) {
    long rounds = NUMBER(argv[1]), burst = argc > 2 ? NUMBER(argv[2]) : 0;
    char line;
    if (burst && (SAY("ready") < 0 || read(0, &line, 1) < 0)) return 1;
    for (long round = 1; round <= rounds; round++) {
        leak();
        churn();
        if (burst && round % burst == 0) usleep(1000);
    }
    return burst && (SAY("done") < 0 || read(0, &line, 1) < 0);
}
