// wide MS: burns in main > stage_NNN > spin, in turn through 512 stages that are spread over
// 1 MiB of code. Their unwind rows overflow a small table.

#include "workload.h"

#ifdef __aarch64__
#define SAVED "x19", "x20", "x21", "x22", "x23"
#else
#define SAVED "rbx", "r12", "r13", "r14", "r15"
#endif

FRAME void spin(void) {
    BURN(1);
}

// Each saved register adds rows.
#define DEFINE(digits)                                                    \
    FRAME __attribute__((aligned(2048))) void stage_##digits(void) {      \
        spin();                                                           \
        __asm__ volatile("" ::: SAVED);                                   \
    }
#define CALL(digits) stage_##digits();

#define TIMES_8(each, n) \
    each(n##0) each(n##1) each(n##2) each(n##3) each(n##4) each(n##5) each(n##6) each(n##7)
#define TIMES_64(each, n)                                                               \
    TIMES_8(each, n##0) TIMES_8(each, n##1) TIMES_8(each, n##2) TIMES_8(each, n##3)     \
    TIMES_8(each, n##4) TIMES_8(each, n##5) TIMES_8(each, n##6) TIMES_8(each, n##7)
#define TIMES_512(each)                                                     \
    TIMES_64(each, 0) TIMES_64(each, 1) TIMES_64(each, 2) TIMES_64(each, 3) \
    TIMES_64(each, 4) TIMES_64(each, 5) TIMES_64(each, 6) TIMES_64(each, 7)

TIMES_512(DEFINE)

int main(int, char **argv) {
    FOR_CPU_MS(NUMBER(argv[1])) {
        TIMES_512(CALL)
    }
    return 0;
}
