// hasher MS: spends its time in the kernel module wp512, under main > hash.

#include <linux/if_alg.h>
#include <stdio.h>
#include <sys/socket.h>

#include "workload.h"

static char buffer[1 << 14];

FRAME int hash(int request, long ms) {
    FOR_CPU_MS(ms) {
        if (send(request, buffer, sizeof buffer, MSG_MORE) < 0)
            return 1;
    }
    return 0;
}

int main(int, char **argv) {
    struct sockaddr_alg name = {.salg_family = AF_ALG, .salg_type = "hash", .salg_name = "wp512"};
    int algorithm = socket(AF_ALG, SOCK_SEQPACKET, 0);
    if (bind(algorithm, (struct sockaddr *)&name, sizeof name) < 0 ||
        hash(accept(algorithm, NULL, NULL), NUMBER(argv[1]))) {
        perror("wp512");
        return 1;
    }
    return 0;
}
