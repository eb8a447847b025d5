// awkward SHAPE (NAME MS)...: burns under a stack of that shape. While it does, and only then,
// the process is called NAME, so all samples of that name have one known stack.

#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "workload.h"

#ifdef __i386__
#undef SYSCALL
#define SYSCALL(number, first, second, third)                                          \
    ({                                                                                 \
        long result_ = (number);                                                       \
        __asm__ volatile("int $0x80"                                                   \
                         : "+a"(result_)                                               \
                         : "b"((long)(first)), "c"((long)(second)), "d"((long)(third)) \
                         : "memory");                                                  \
        result_;                                                                       \
    })
#endif

static const char *name;
static long ms;

#ifdef HUGE_BSS
char zeroes[1L << 30];
#endif

#define UNDER_NAME(work)                               \
    SYSCALL(SYS_prctl, PR_SET_NAME, name, 0);          \
    FOR_CPU_MS(ms) work;                               \
    SYSCALL(SYS_prctl, PR_SET_NAME, "done", 0)

FRAME void leaf(void) {
    UNDER_NAME(SPIN(100000));
}

// The linker may give this section a segment of its own.
FRAME __attribute__((section("far"))) void middle(void) {
    leaf();
    KEEP_FRAME();
}

FRAME void plain(void) {
    middle();
    KEEP_FRAME();
}

FRAME void on_inner_signal(int) {
    leaf();
    KEEP_FRAME();
}

FRAME void on_outer_signal(int) {
    SYSCALL(SYS_kill, SYSCALL(SYS_getpid, 0, 0, 0), SIGUSR1, 0);
}

#define HANDLE(number, handler, flags) \
    sigaction(number, &(struct sigaction){.sa_handler = handler, .sa_flags = flags}, 0)

FRAME void nested(void) {
    HANDLE(SIGUSR1, on_inner_signal, 0);
    HANDLE(SIGUSR2, on_outer_signal, 0);
    SYSCALL(SYS_kill, SYSCALL(SYS_getpid, 0, 0, 0), SIGUSR2, 0);
}

FRAME void alternate(void) {
    static char stack[1 << 16];
    sigaltstack(&(stack_t){.ss_sp = stack, .ss_size = sizeof stack}, 0);
    HANDLE(SIGUSR1, on_inner_signal, SA_ONSTACK);
    SYSCALL(SYS_kill, SYSCALL(SYS_getpid, 0, 0, 0), SIGUSR1, 0);
}

FRAME void on_fault(int) {
    leaf();
    _exit(0);
}

// Its first byte faults. Taken for a return address, that would name the function before it.
FRAME __attribute__((naked)) void faulty(void) {
    __asm__("ud2");
}

FRAME void fault(void) {
    HANDLE(SIGILL, on_fault, 0);
    faulty();
    KEEP_FRAME();
}

FRAME void vdso(void) {
    struct timespec now;
    UNDER_NAME(for (int turn = 0; turn < 5000; turn++) clock_gettime(CLOCK_MONOTONIC, &now));
}

// The callee does so little that the stub gets a fair share.
FRAME void plt(void) {
    extern int callee(int) __asm__("toascii"); // under its own name, gcc would inline it
    UNDER_NAME(for (int turn = 0; turn < 50000; turn++) callee(turn));
}

// With both an alignment and a size known only at run time, its CFA is read from the stack.
FRAME void realigned(void) {
    volatile char wide[64] __attribute__((aligned(64)));
    volatile char *room = __builtin_alloca(64 + ms % 64);
    room[0] = wide[0] = 1;
    middle();
    KEEP_FRAME();
}

FRAME void vast(void) {
    volatile char room[100 << 10];
    room[0] = 1;
    middle();
    (void)room[0];
}

// Longer than any copy, as one of rustc's is.
FRAME void immense(void) {
    volatile char room[600 << 10];
    room[0] = 1;
    vast();
    (void)room[0];
}

FRAME __attribute__((noreturn)) void last_words(void) {
    leaf();
    _exit(0);
}

// It ends with the call, so the return address is outside it.
FRAME void doomed(void) {
    last_words();
}

#define SHAPE(shape) if (!strcmp(argv[1], #shape)) shape()

int main(int, char **argv) {
    for (char **turn = argv + 2; *turn; turn += 2) {
        name = turn[0];
        ms = NUMBER(turn[1]);
        SHAPE(plain);
        SHAPE(nested);
        SHAPE(alternate);
        SHAPE(fault);
        SHAPE(vdso);
        SHAPE(plt);
        SHAPE(realigned);
        SHAPE(vast);
        SHAPE(immense);
        SHAPE(doomed);
    }
    return 0;
}
