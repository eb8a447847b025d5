// inlined MS: burns in main > caller > outer_inline > inner_inline; the last two are inlined.
// Tests find lines by the comments at their ends.

#include "workload.h"

#define INLINED static inline __attribute__((always_inline))

INLINED void inner_inline(long ms) {
    BURN(ms); // in inner_inline
}

INLINED void outer_inline(long ms) {
    inner_inline(ms); // in outer_inline
    KEEP_FRAME();
}

FRAME void caller(long ms) {
    outer_inline(ms); // in caller
    KEEP_FRAME();
}

int main(int, char **argv) {
    caller(NUMBER(argv[1])); // in main
    return 0;
}
