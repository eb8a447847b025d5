// reads MS: spends its time in the kernel, under main > pump > read.

#include <fcntl.h>
#include <unistd.h>

#include "workload.h"

static char buffer[1 << 16];

FRAME int pump(int file, long ms) {
    FOR_CPU_MS(ms) {
        for (int turn = 0; turn < 200; turn++)
            if (read(file, buffer, sizeof buffer) < 0)
                return 1;
    }
    return 0;
}

int main(int, char **argv) {
    int status = pump(open("/dev/zero", O_RDONLY), NUMBER(argv[1]));
    KEEP_FRAME();
    return status;
}
