// pool: an allocator of its own that fires OpenTelemetry's probes, as SystemTap's header writes them.
// Once they are heard, and after a line, it takes 30 blocks that weigh 1 MiB each, gives 20 back, and says "done".

#define _SDT_HAS_SEMAPHORES 1
#include <sys/sdt.h>
#include <unistd.h>

#include "workload.h"

__attribute__((section(".probes"))) volatile unsigned short otel_memory_alloc_semaphore, otel_memory_free_semaphore;

FRAME void take(long block, int bytes) {
    STAP_PROBE3(otel_memory, alloc, block, bytes, 1L << 20);
}

FRAME void give_back(long *block) {
    STAP_PROBE1(otel_memory, free, *block);
}

int main(void) {
    char line;
    SAY("ready");
    while (!otel_memory_alloc_semaphore || !otel_memory_free_semaphore) usleep(1000);
    SAY("heard");
    if (read(0, &line, 1) != 1) return 1;
    for (long block = 1; block <= 30; block++) take(block << 12, 100);
    for (long block = 1 << 12; block <= 20 << 12; block += 1 << 12) give_back(&block);
    SAY("done");
    return read(0, &line, 1) < 0;
}
