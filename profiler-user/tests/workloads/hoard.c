// hoard: keeps many small blocks and a few large ones, and frees some others.

#include <stdlib.h>

#include "workload.h"

void *volatile last;

FRAME void keep_small(void) {
    for (int count = 0; count < 20000; count++) last = malloc(200);
}

FRAME void keep_large(void) {
    for (int count = 0; count < 5; count++) last = malloc(3 << 20);
}

FRAME void give_back(void) {
    for (int count = 0; count < 100; count++) {
        last = malloc(1 << 20);
        free(last);
    }
}

int main(void) {
    keep_small();
    keep_large();
    give_back();
    return 0;
}
