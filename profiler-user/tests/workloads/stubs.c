// stubs MS: burns under main > enter in two pieces of code that it made, at 0x10000000 and 16 bytes
// on. The first calls the second over and over, which only builds its frame and takes it down.

#include <string.h>
#include <sys/mman.h>

#include "workload.h"

static const char CODE[] =
    // push %rbp; mov %rsp,%rbp; 1: call 2f; dec %rdi; jnz 1b; pop %rbp; ret
    "\x55\x48\x89\xe5\xe8\x07\x00\x00\x00\x48\xff\xcf\x75\xf6\x5d\xc3"
    // 2: push %rbp; mov %rsp,%rbp; pop %rbp; ret
    "\x55\x48\x89\xe5\x5d\xc3";

FRAME void enter(void (*code)(long), long ms) {
    FOR_CPU_MS(ms) code(300000);
}

int main(int count, char **arguments) {
    int access = PROT_READ | PROT_WRITE | PROT_EXEC, flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED;
    void *code = mmap((void *)0x10000000, 4096, access, flags, -1, 0);
    enter(memcpy(code, CODE, sizeof CODE), NUMBER(arguments[1]));
    return 0;
}
