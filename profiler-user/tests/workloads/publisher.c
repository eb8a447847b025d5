// The thread-local variables by which a program publishes its requests: in a library, or in the program.

#include <stdint.h>

__thread void *otel_thread_ctx_v1, *custom_labels_current_set;
uint32_t custom_labels_abi_version = 1;

#ifdef ROOM
// With much of it, the loader makes each thread's copy on demand.
__thread char room[ROOM] __attribute__((aligned(64))) = {1};
#endif

void publish_record(void *record) { otel_thread_ctx_v1 = record; }

void publish_set(void *set) { custom_labels_current_set = set; }
