// sleepers COUNT: starts so many threads that sleep in `slumber`, and says "ready".

#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

#include "workload.h"

FRAME void *slumber(void *) {
    for (;;)
        sleep(3600);
}

int main(int, char **argv) {
    pthread_t thread;
    pthread_attr_t small;
    pthread_attr_init(&small);
    pthread_attr_setstacksize(&small, 128 << 10);
    for (int count = atoi(argv[1]); count > 0; count--)
        if (pthread_create(&thread, &small, slumber, NULL) != 0)
            return 1;
    SAY("ready");
    for (;;)
        pause();
}
