// faults: maps 1,000 pages in `reserve`, and faults each of them in under main > touch.

#include <sys/mman.h>

#include "workload.h"

enum { PAGE = 4096, BYTES = 1000 * PAGE };

FRAME char *reserve(void) {
    char *pages = mmap(0, BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    madvise(pages, BYTES, MADV_NOHUGEPAGE);
    return pages;
}

FRAME void touch(volatile char *pages) {
    for (long offset = 0; offset < BYTES; offset += PAGE)
        pages[offset] = 1;
}

int main(void) {
    touch(reserve());
    BURN(100);
    return 0;
}
