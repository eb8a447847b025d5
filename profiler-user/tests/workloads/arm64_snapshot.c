// For arm64, with no C library: writes a perf.data with one sample of itself, as
// `perf record --call-graph dwarf -o -` would. Its stack is _start, begin, outer, middle, inner.

#include <stdint.h>

extern char __executable_start[], etext[];
enum { PID = 42, REGISTERS = 33, SP = 31, PC = 32, PATH_WORDS = 64 };
static uint64_t registers[REGISTERS], stack[512], stack_words, *top;

static long call(long number, long first, const void *second, long third) {
    register long x8 __asm__("x8") = number, x0 __asm__("x0") = first;
    register long x1 __asm__("x1") = (long)second, x2 __asm__("x2") = third;
    __asm__ volatile("svc 0" : "+r"(x0) : "r"(x8), "r"(x1), "r"(x2) : "memory");
    return x0;
}

static void put(const void *words, long count) { call(64, 1, words, 8 * count); }

#define PUT(...)                             \
    do {                                     \
        uint64_t words[] = {__VA_ARGS__};    \
        put(words, sizeof words / 8);        \
    } while (0)
#define RECORD(kind, misc, words) ((kind) | (uint64_t)(misc) << 32 | (uint64_t)(8 + 8 * (words)) << 48)

// A leaf, whose caller is only in the link register.
__attribute__((noipa)) static void inner(void) {
    __asm__ volatile("stp x29, x30, [%0, #232]\n mov x9, sp\n adr x10, .\n stp x9, x10, [%0, #248]"
                     :
                     : "r"(registers)
                     : "x9", "x10", "memory");
    for (volatile uint64_t *word = (uint64_t *)registers[SP]; word < top; word++)
        stack[stack_words++] = *word;
}

__attribute__((noipa)) static void middle(void) {
    volatile char room[600];
    inner();
    room[0] = 0;
    (void)room;
}

// Its frame has a size that only the frame pointer tells.
__attribute__((noipa)) static void outer(long bytes) {
    volatile char *room = __builtin_alloca(bytes);
    middle();
    room[0] = 0;
}

__attribute__((used)) static void begin(uint64_t *arguments) {
    static char path[8 * PATH_WORDS];
    for (volatile char *from = (char *)arguments[1], *to = path; *from;) *to++ = *from++;
    top = arguments;
    outer(200);

    uint64_t task = PID | (uint64_t)PID << 32, start = (uint64_t)__executable_start;
    PUT(0x32454c4946524550, 16);
    // A software clock whose samples have IP, TID, TIME, REGS_USER and STACK_USER.
    PUT(RECORD(64, 0, 14), 1 | 112ul << 32, 0, 1000000, 0x3007, 0, 0, 0, 0, 0, 0);
    PUT((1ul << REGISTERS) - 1, sizeof stack, 0, 0);
    PUT(RECORD(80, 0, 3), 6);
    put("\x0c\0\0\0aarch64\0\0\0\0", 2);
    PUT(RECORD(1, 2, 4 + PATH_WORDS), task, start, (uint64_t)etext - start, 0);
    put(path, PATH_WORDS);
    PUT(RECORD(9, 2, 6 + REGISTERS + stack_words), registers[PC], task, 1, 2);
    put(registers, REGISTERS);
    PUT(8 * stack_words);
    put(stack, stack_words);
    PUT(8 * stack_words);
    call(93, 0, 0, 0);
}

__asm__(".global _start\n .type _start, %function\n _start:\n .cfi_startproc\n .cfi_undefined x30\n"
        "mov x0, sp\n bl begin\n brk 0\n .cfi_endproc\n .size _start, . - _start");
