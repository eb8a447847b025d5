// till MODE SECONDS WHERE: a service with an idle pool, and four threads that serve requests for so
// long. In the end it prints the microseconds that they have spent in the mode's function.
//   lock        `debit` wants a lock that `refresh_rates` holds over a slow call
//   downstream  `fetch_quote` asks the port WHERE
//   disk        `save_receipt` syncs the file WHERE

#include <arpa/inet.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "workload.h"

static pthread_mutex_t rates = PTHREAD_MUTEX_INITIALIZER, jobs = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t has_job = PTHREAD_COND_INITIALIZER;
static atomic_long planted_us;
static long end_us;
static char **arguments;

static long now_us(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

FRAME void *stand_by(void *) {
    pthread_mutex_lock(&jobs);
    for (;;)
        pthread_cond_wait(&has_job, &jobs);
}

FRAME void pause_for(int ms) {
    usleep(1000 * ms);
    KEEP_FRAME();
}

FRAME void refresh_rates(void) {
    pthread_mutex_lock(&rates);
    usleep(90000);
    pthread_mutex_unlock(&rates);
    KEEP_FRAME();
}

FRAME void *keep_rates(void *) {
    for (;; pause_for(3))
        refresh_rates();
}

FRAME void debit(void) {
    pthread_mutex_lock(&rates);
    pthread_mutex_unlock(&rates);
    KEEP_FRAME();
}

FRAME void fetch_quote(int peer) {
    char byte = 0;
    if (write(peer, &byte, 1) != 1 || read(peer, &byte, 1) != 1)
        exit(1);
}

FRAME void save_receipt(int file) {
    if (fsync(file) != 0)
        exit(1);
}

FRAME void *serve(void *) {
    int descriptor = -1, is_disk = strcmp(arguments[1], "disk") == 0;
    if (strcmp(arguments[1], "downstream") == 0) {
        struct sockaddr_in peer = {AF_INET, htons(atoi(arguments[3])), {htonl(INADDR_LOOPBACK)}};
        descriptor = socket(AF_INET, SOCK_STREAM, 0);
        if (connect(descriptor, (struct sockaddr *)&peer, sizeof peer) != 0)
            exit(1);
    } else if (is_disk) {
        descriptor = open(arguments[3], O_RDONLY);
    }
    for (; now_us() < end_us; pause_for(15)) {
        long start = now_us();
        descriptor < 0 ? debit() : is_disk ? save_receipt(descriptor) : fetch_quote(descriptor);
        planted_us += now_us() - start;
    }
    return NULL;
}

int main(int, char **argv) {
    pthread_t servers[4], other;
    arguments = argv, end_us = now_us() + 1e6 * atof(argv[2]);
    for (int index = 0; index < 8; index++)
        pthread_create(&other, NULL, stand_by, NULL);
    if (strcmp(argv[1], "lock") == 0)
        pthread_create(&other, NULL, keep_rates, NULL);
    for (int index = 0; index < 4; index++)
        pthread_create(&servers[index], NULL, serve, NULL);
    for (int index = 0; index < 4; index++)
        pthread_join(servers[index], NULL);
    printf("%ld\n", planted_us);
    return 0;
}
