// known user|kernel MS: holds known values in registers and on its stack, while it spins under
// main > hold or reads /dev/zero there. r15 has its value only while all the others have theirs.

#include <fcntl.h>

#include "workload.h"

#define LOAD                                                          \
    "mov $0xb0b0b0b0b0b0b0b0, %%rbx; mov $0x0808080808080808, %%r8;"  \
    "mov $0x0909090909090909, %%r9; mov $0x1010101010101010, %%r10;"  \
    "mov $0x1313131313131313, %%r13; mov $0x1414141414141414, %%r14;" \
    "mov $0xb9b9b9b9b9b9b9b9, %%rbp; lea %[words], %%r12;"            \
    "mov $0x1515151515151515, %%r15;"
#define UNLOAD "xor %%r15d, %%r15d"
#define LOADED "rbx", "rbp", "rcx", "r8", "r9", "r10", "r11", "r12", "r13", "r14", "r15", "memory"

static char buffer[1 << 20];

FRAME void done(void) {}

FRAME void hold(int zeroes, long ms) {
    volatile char words[32];
    for (int index = 0; index < 32; index++)
        words[index] = "these words lie on the stack ..."[index];
    FOR_CPU_MS_BRIEFLY(ms) {
        long call = SYS_read;
        if (zeroes < 0)
            __asm__ volatile(LOAD "mov $1000000, %%ecx; 1: dec %%ecx; jnz 1b;" UNLOAD
                             :
                             : [words] "m"(words)
                             : LOADED);
        else
            __asm__ volatile(LOAD "syscall;" UNLOAD
                             : "+a"(call)
                             : [words] "m"(words), "D"((long)zeroes), "S"(buffer), "d"(sizeof buffer)
                             : LOADED);
    }
    // A call keeps `words` above the stack pointer, out of the red zone.
    done();
    KEEP_FRAME();
}

int main(int, char **argv) {
    // The kernel leaves a random gap below the arguments, and a snapshot ends at an untouched page.
    for (volatile char *page = (char *)argv; page < argv[0]; page += 4096)
        (void)*page;
    hold(argv[1][0] == 'k' ? open("/dev/zero", O_RDONLY) : -1, NUMBER(argv[2]));
    KEEP_FRAME();
    return 0;
}
