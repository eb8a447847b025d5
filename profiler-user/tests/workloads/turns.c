// turns ROUNDS: `first` and `second` take turns to make one system call and one page fault each.

#include <sys/mman.h>

#include "workload.h"

static volatile char *page;

#define TURN(name)                                                \
    FRAME void name(void) {                                       \
        SYSCALL(SYS_madvise, page, 4096, MADV_DONTNEED);          \
        *page = 1;                                                \
    }

TURN(first)
TURN(second)

int main(int, char **argv) {
    page = mmap(0, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    for (long round = NUMBER(argv[1]); round > 0; round--) {
        first();
        second();
    }
    return 0;
}
