// job PARSE OTHERS: a fixed amount of work, in hundredths of the usual for `parse` and for the rest.

#include <stdlib.h>
#include <string.h>

#include "workload.h"

enum { COUNT = 4096 };

static unsigned numbers[COUNT];

FRAME unsigned parse(long rounds) {
    unsigned hash = 1;
    for (long round = 0; round < rounds * 200; round++)
        for (int index = 0; index < COUNT; index++)
            hash = (hash ^ numbers[index]) * 16777619 + 1;
    return hash;
}

static int compare(const void *a, const void *b) {
    return (*(const unsigned *)a > *(const unsigned *)b) - (*(const unsigned *)a < *(const unsigned *)b);
}

FRAME void plan(long rounds) {
    for (long round = 0; round < rounds * 3; round++) {
        for (unsigned index = 0; index < COUNT; index++)
            numbers[index] = (index + round) * 2654435761u;
        qsort(numbers, COUNT, sizeof *numbers, compare);
    }
}

FRAME void reply(long rounds) {
    for (long round = 0; round < rounds * 10000; round++) {
        char *text = malloc(64 + round % 4096);
        memset(text, round, 64 + round % 4096);
        __asm__ volatile("" ::"r"(text) : "memory");
        free(text);
    }
}

int main(int, char **argv) {
    plan(NUMBER(argv[2]));
    numbers[0] = parse(NUMBER(argv[1]));
    reply(NUMBER(argv[2]));
    return 0;
}
