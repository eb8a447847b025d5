// maze PATHS: takes one page fault in `arrive` at the end of each of that many paths. A path is 17
// calls of `left` and `right`, which spell its number from the lowest bit up.

#include <sys/mman.h>

#include "workload.h"

static volatile char *page;

FRAME void arrive(void) {
    // A call gives this function a frame.
    madvise((void *)page, 4096, MADV_DONTNEED);
    *page = 1;
    __asm__ volatile("" ::"r"(__builtin_frame_address(0)));
}

void left(long path), right(long path);

// The highest bit that is set marks the end.
#define GO_ON(path) ((path) == 1 ? arrive() : (path) & 1 ? right((path) >> 1) : left((path) >> 1))

FRAME void left(long path) {
    GO_ON(path);
    KEEP_FRAME();
}

FRAME void right(long path) {
    GO_ON(path);
    KEEP_FRAME();
}

int main(int, char **argv) {
    page = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    for (long path = 0; path < NUMBER(argv[1]); path++)
        GO_ON(path | 1 << 17);
    return 0;
}
