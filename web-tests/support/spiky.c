// A service that does a little work all the time. For each line on its input it burns that many
// milliseconds of CPU in rebuild_index, and then answers with a line.

#include <poll.h>
#include <stdio.h>
#include <stdlib.h>

#include "../../profiler-user/tests/workloads/workload.h"

FRAME void serve_request(void) { BURN(4); }

FRAME void rebuild_index(long ms) { BURN(ms); }

int main(void) {
    struct pollfd input = {.fd = 0, .events = POLLIN};
    for (char line[32];;) {
        serve_request();
        if (poll(&input, 1, 20) <= 0)
            continue;
        if (!fgets(line, sizeof line, stdin))
            return 0;
        rebuild_index(atol(line));
        SAY("done");
    }
}
