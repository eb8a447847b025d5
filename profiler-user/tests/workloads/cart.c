// cart MS [HOW]: prices carts for that CPU time.
//   titled     first moves its environment and writes a title over it, as servers do, and then forks
//   published  first publishes an OpenTelemetry process context, for the service "checkout"

#define _GNU_SOURCE
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "workload.h"

FRAME long price_cart(long count) {
    long total = 0;
    for (long item = 0; item < count; item++)
        total = (total * 31 + item) % 1000003; // hot
    return total;
}

static void take_title(char **argv) {
    char *end = argv[0];
    for (char **entry = environ; *entry; entry++) {
        end = *entry + strlen(*entry);
        *entry = strdup(*entry);
    }
    memset(argv[0], 0, end - argv[0]);
    strcpy(argv[0], "worker *:6379");
}

static void publish(void) {
    static const char payload[] = "\n\x36\n\x1a\n\x0cservice.name\x12\n\n\x08"
                                  "checkout\n\x18\n\x0fservice.version\x12\x05\n\x03"
                                  "3.1";
    struct {
        char signature[8];
        uint32_t version, size;
        uint64_t stamp;
        const char *payload;
    } header = {{'O', 'T', 'E', 'L', '_', 'C', 'T', 'X'}, 2, sizeof payload - 1, 1, payload};
    int file = memfd_create("OTEL_CTX", MFD_CLOEXEC);
    if (write(file, &header, sizeof header) < 0)
        abort();
    mmap(NULL, sizeof header, PROT_READ, MAP_PRIVATE, file, 0);
}

int main(int count, char **argv) {
    long ms = NUMBER(argv[1]);
    if (count > 2 && !strcmp(argv[2], "published"))
        publish();
    if (count > 2 && !strcmp(argv[2], "titled")) {
        take_title(argv);
        if (fork())
            return wait(NULL) < 0;
    }
    FOR_CPU_MS(ms) price_cart(200000);
    return 0;
}
