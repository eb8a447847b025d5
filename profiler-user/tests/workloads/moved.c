// moved HOW BEFORE_MS AFTER_MS: burns, puts other memory in the place of its hot code, says "ready",
// and burns again. HOW is one of:
//   remap    a copy is moved there, as programs do that want their code on huge pages
//   refill   new memory is mapped there, and then filled
//   memfd    a file in memory with the copy is mapped there
//   foreign  the memory holds other code: the same loop, but none of the bytes around it

#define _GNU_SOURCE
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "workload.h"

#define HOT_BYTES (64 << 10)
#define HOT __attribute__((section("hot"))) FRAME

// The pages are the hot functions' alone, so that the code that replaces them can go on running.
__asm__(".pushsection hot, \"ax\"\n.balign 65536\n.fill 32768, 1, 0xcc\n.subsection 1\n.balign 65536, 0xcc\n.popsection");
extern char __start_hot[];

HOT static void inner(long ms) {
    BURN(ms);
}

HOT static void outer(long ms) {
    inner(ms);
    KEEP_FRAME();
}

static void check(int is_done) {
    if (!is_done) abort();
}

int main(int count, char **arguments) {
    char *how = arguments[1], *hot = __start_hot;
    int writable = PROT_READ | PROT_WRITE, anonymous = MAP_PRIVATE | MAP_ANONYMOUS;
    outer(NUMBER(arguments[2]));

    char *copy = mmap(0, HOT_BYTES, writable, anonymous, -1, 0);
    memcpy(copy, hot, HOT_BYTES);
    if (!strcmp(how, "foreign")) memset(copy, 0x90, 32768);
    if (!strcmp(how, "refill")) {
        check(mmap(hot, HOT_BYTES, writable | PROT_EXEC, anonymous | MAP_FIXED, -1, 0) == hot);
        memcpy(hot, copy, HOT_BYTES);
    } else if (!strcmp(how, "memfd")) {
        int file = memfd_create("code", 0);
        check(write(file, copy, HOT_BYTES) == HOT_BYTES);
        check(mmap(hot, HOT_BYTES, PROT_READ, MAP_PRIVATE | MAP_FIXED, file, 0) == hot);
    } else {
        check(mremap(copy, HOT_BYTES, HOT_BYTES, MREMAP_MAYMOVE | MREMAP_FIXED, hot) == hot);
    }
    check(mprotect(hot, HOT_BYTES, PROT_READ | PROT_EXEC) == 0);
    SAY("ready");
    outer(NUMBER(arguments[3]));
    return 0;
}
