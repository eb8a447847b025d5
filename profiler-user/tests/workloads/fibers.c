// fibers MS: two fibers of makecontext take turns to burn in fiber > work. Their stacks are full of
// old return addresses, as memory from a pool would be.

#include <stdlib.h>
#include <ucontext.h>

#include "workload.h"

enum { FIBERS = 2, WORDS = 8192 };

static ucontext_t scheduler, fibers[FIBERS];

FRAME void work(void) {
    BURN(5);
}

FRAME void fiber(int number) {
    for (;;) {
        work();
        swapcontext(&fibers[number], &scheduler);
    }
}

int main(int, char **argv) {
    for (int number = 0; number < FIBERS; number++) {
        void **stack = malloc(2 * WORDS * sizeof *stack);
        for (int word = 0; word < 2 * WORDS; word++)
            stack[word] = __builtin_return_address(0);
        getcontext(&fibers[number]);
        fibers[number].uc_stack = (stack_t){.ss_sp = stack, .ss_size = WORDS * sizeof *stack};
        fibers[number].uc_link = &scheduler;
        makecontext(&fibers[number], (void (*)(void))fiber, 1, number);
    }
    for (long turn = 0; turn < NUMBER(argv[1]) / 5; turn++)
        swapcontext(&scheduler, &fibers[turn % FIBERS]);
    return 0;
}
