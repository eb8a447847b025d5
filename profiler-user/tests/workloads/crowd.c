// crowd THREADS MS: each thread burns MS in worker > request > compute, a millisecond at a time.

#include <pthread.h>
#include <sched.h>

#include "workload.h"

static long ms;
static pthread_barrier_t all_started;

FRAME void compute(void) {
    BURN(1);
}

FRAME void request(void) {
    compute();
    KEEP_FRAME();
}

FRAME void *worker(void *) {
    pthread_barrier_wait(&all_started);
    for (long turn = 0; turn < ms; turn++) {
        request();
        sched_yield();
    }
    return NULL;
}

int main(int, char **argv) {
    long count = NUMBER(argv[1]);
    pthread_t threads[count];
    ms = NUMBER(argv[2]);
    pthread_barrier_init(&all_started, NULL, count);
    for (long index = 0; index < count; index++)
        if (pthread_create(&threads[index], NULL, worker, NULL))
            return 1;
    for (long index = 0; index < count; index++)
        pthread_join(threads[index], NULL);
    return 0;
}
