// pest MODE: says "ready", and then is as costly to profile as it can be, until it is ended.
//   large      burns in code that it made, which is named `needle` amid a perf map of 12 MB
//   sparse     the same, in a perf map of 64 GiB that is mostly a hole
//   rewritten  as `large`, and keeps changing the map's end, as if it were written afresh
//   maze       burns 1,000 calls deep, by another path each time
//   mappings   maps and unmaps its own file as code

#include <err.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "workload.h"

#define IS(name) (strcmp(mode, name) == 0)
#define PIECE 0x10000000L

// push %rbp; mov %rsp,%rbp; 1: dec %rdi; jnz 1b; pop %rbp; ret
static const char CODE[] = "\x55\x48\x89\xe5\x48\xff\xcf\x75\xfb\x5d\xc3";

static unsigned long lot = 1;

void left(long depth), right(long depth);

#define GO_ON(depth)                                            \
    if (depth == 0)                                             \
        SPIN(300000);                                           \
    else if ((lot = lot * 6364136223846793005 + 1) >> 63)       \
        left(depth - 1);                                        \
    else                                                        \
        right(depth - 1);                                       \
    KEEP_FRAME()

FRAME void left(long depth) {
    GO_ON(depth);
}

FRAME void right(long depth) {
    GO_ON(depth);
}

static int write_map(long lines) {
    char path[40];
    sprintf(path, "/tmp/perf-%d.map", getpid());
    FILE *map = fopen(path, "w") ?: (err(1, "%s", path), NULL);
    for (long line = 0; line < lines; line++) {
        if (line == lines / 2)
            fprintf(map, "%lx %zx needle\n", PIECE, sizeof CODE);
        fprintf(map, "%lx 80 org.example.generated.Filler.method_number_%06ld\n",
                2 * PIECE + 0x80 * line, line);
    }
    fflush(map);
    return fileno(map);
}

FRAME void burn_in_own_code(const char *mode) {
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED;
    mmap((void *)PIECE, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, flags, -1, 0);
    memcpy((void *)PIECE, CODE, sizeof CODE);
    int map = write_map(IS("sparse") ? 1 : 200000);
    long end = lseek(map, 0, SEEK_END);
    if (IS("sparse") && ftruncate(map, 64L << 30))
        err(1, "cannot lengthen the map");
    SAY("ready");
    for (long turn = 0;; turn++) {
        ((void (*)(long))PIECE)(3000000);
        if (IS("rewritten"))
            pwrite(map, &"0123456789"[turn % 10], 1, end - 2);
    }
}

int main(int, char **argv) {
    const char *mode = argv[1];
    if (!IS("maze") && !IS("mappings"))
        burn_in_own_code(mode);
    int self = open("/proc/self/exe", O_RDONLY);
    SAY("ready");
    for (long turn = 0;; turn++) {
        if (IS("maze"))
            left(1000);
        else
            munmap(mmap(NULL, 4096, PROT_READ | PROT_EXEC, MAP_PRIVATE, self, turn % 2 * 4096), 4096);
    }
}
