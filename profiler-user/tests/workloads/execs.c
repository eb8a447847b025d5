// execs TIMES: becomes itself that often.

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

int main(int, char **argv) {
    long times = atol(argv[1]);
    if (times == 0)
        return 0;
    char left[24];
    snprintf(left, sizeof left, "%ld", times - 1);
    execl(argv[0], argv[0], left, NULL);
    return 1;
}
