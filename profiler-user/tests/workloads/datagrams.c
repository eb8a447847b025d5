// datagrams: sends to a socket of its own on the loopback for ever, from the first CPU.

#define _GNU_SOURCE
#include <netinet/in.h>
#include <sched.h>
#include <sys/socket.h>

#include "workload.h"

static char message[60000];

int main(void) {
    cpu_set_t first = {0};
    CPU_SET(0, &first);
    sched_setaffinity(0, sizeof first, &first);
    struct sockaddr_in own = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t size = sizeof own;
    int sink = socket(AF_INET, SOCK_DGRAM, 0);
    bind(sink, (void *)&own, size);
    getsockname(sink, (void *)&own, &size);
    SAY("ready");
    for (;;)
        sendto(sink, message, sizeof message, 0, (void *)&own, size);
}
