// methods MS: burns in a method that is inlined into main > caller.

#include "workload.h"

namespace shop {
struct Till {
    __attribute__((always_inline)) static void ring(long ms) { BURN(ms); }
};
}

extern "C" FRAME void caller(long ms) {
    shop::Till::ring(ms);
}

int main(int, char **arguments) {
    caller(NUMBER(arguments[1]));
    return 0;
}
