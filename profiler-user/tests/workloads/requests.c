// requests MODE MS [LIBRARY]: works for requests, and publishes them through LIBRARY or by itself.
// OpenTelemetry's context has the trace and http.route, and the custom labels have the tenant.
//   switching  a second thread serves two requests in turns, each for under a microsecond
//   steady     serves one request under 30 frames
//   waiting    a thread sleeps for one request, and another allocates and naps for the other
//   serving    serves three routes at 6:3:1, each request with a new trace and a new tenant
//   hostile    publishes what it should not, each kind under a function of its own

#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "workload.h"

#ifdef BUILT_IN
#include "publisher.c"
static void (*set_record)(void *) = publish_record, (*set_labels)(void *) = publish_set;
#else
static void (*set_record)(void *), (*set_labels)(void *);
#endif

#define FENCE() atomic_signal_fence(memory_order_seq_cst)

struct record {
    uint8_t trace[16], span[8], valid, flags;
    uint16_t size;
    uint8_t attributes[612];
};
struct text {
    size_t length;
    const char *bytes;
};
struct label {
    struct text name, value;
};
struct set {
    struct label *labels;
    size_t count, capacity;
};
#define TEXT(literal) {sizeof(literal) - 1, literal}

static long ms;
static __thread struct record record;

static void publish_keys(void) {
    static const char payload[] = "\x12\x39\n\x1dthreadlocal.attribute_key_map\x12\x18\x2a\x16"
                                  "\n\x0c\n\nhttp.route\n\x06\n\x04host";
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

// The record is changed in place, and the set by its pointer.
static void begin(uint64_t trace, const char *route, struct set *set) {
    record.valid = 0;
    set_labels(NULL);
    FENCE();
    uint64_t id = __builtin_bswap64(trace);
    memcpy(record.trace + 8, &id, 8);
    memcpy(record.span, &id, 8);
    record.attributes[0] = 0;
    record.attributes[1] = strlen(route);
    memcpy(record.attributes + 2, route, strlen(route));
    record.size = 2 + strlen(route);
    FENCE();
    record.valid = 1;
    set_record(&record);
    set_labels(set);
}

static struct label of_ada = {TEXT("tenant"), TEXT("ada")}, of_bo = {TEXT("tenant"), TEXT("bo")};
static struct set ada = {&of_ada, 1, 1}, bo = {&of_bo, 1, 1};

FRAME void serve_ada(void) { SPIN(500); }

FRAME void serve_bo(void) { SPIN(501); }

static void *switching(void *unused) {
    long switches = 0;
    FOR_CPU_MS_BRIEFLY(ms) for (int turn = 0; turn < 200; turn++, switches += 2) {
        begin(0xa, "/cart", &ada);
        serve_ada();
        begin(0xb, "/search/all", &bo);
        serve_bo();
    }
    printf("%ld switches a second\n", switches * 1000 / ms);
    return unused;
}

FRAME void descend(int depth) {
    if (depth > 0)
        descend(depth - 1);
    else
        BURN(ms);
    KEEP_FRAME();
}

FRAME void *sleep_for_ada(void *unused) {
    begin(0xa, "/cart", &ada);
    pause();
    KEEP_FRAME();
    return unused;
}

FRAME void *nap_for_bo(void *unused) {
    begin(0xb, "/search/all", &bo);
    for (long left = ms; left > 0; left -= 20) {
        void *volatile kept = malloc(1 << 20);
        (void)kept;
        usleep(20000);
    }
    return unused;
}

FRAME void parse(long ms) { BURN(ms); }

FRAME void render(long ms) { BURN(ms); }

FRAME void ask_database(long ms) {
    usleep(1000 * ms);
    KEEP_FRAME();
}

// The trace 5105 comes again and again, and is the only one that renders or waits.
static void *serving(void *unused) {
    static const char *routes[] = {"/cart", "/cart", "/cart", "/cart", "/cart", "/cart",
                                   "/search", "/search", "/search", "/pay"};
    char tenant[24];
    struct label label = {TEXT("tenant"), {0, tenant}};
    struct set set = {&label, 1, 1};
    for (long number = 0; 4 * number < ms; number++) {
        set_labels(NULL);
        label.value.length = sprintf(tenant, "t%ld", number);
        begin(0x100000 + number, routes[number % 10], &set);
        parse(4);
        if (number % 100 == 99) {
            begin(0x5105, "/report", &ada);
            render(40);
            ask_database(200);
        }
    }
    return unused;
}

#define TRIAL(name) FRAME void name(void) { BURN(ms); }
TRIAL(with_our_names)
TRIAL(with_wild_pointers)
TRIAL(with_endless_count)
TRIAL(with_long_texts)
TRIAL(with_reserved_validity)
TRIAL(with_half_of_the_ids)
TRIAL(with_unknown_key)
TRIAL(with_many_labels)
TRIAL(with_untouched_constant)

// The program never reads it, so its page is not in memory.
static const struct {
    char before[1 << 18], text[8], after[1 << 18];
} constants = {.text = "far"};

static void *hostile(void *unused) {
    static char long_text[5000];
    static struct label many[40];
    memset(long_text, 'x', sizeof long_text);
    struct label labels[] = {{TEXT("pod"), TEXT("vault")},
                             {TEXT("service.name"), TEXT("vault")},
                             {TEXT("note"), TEXT("<b>\x1b[2J\xff\n")},
                             {TEXT("secret"), TEXT("hunter2")},
                             {{4, NULL}, TEXT("deleted")},
                             {TEXT("note"), TEXT("a later copy")}};
    struct set set = {labels, 6, 6};
    descend(0);
    begin(0, "evil", &set);
    record.attributes[0] = 1;
    FENCE();
    with_our_names();
    set_record(NULL);
    labels[0].value.bytes = (char *)0xffff800000000000;
    with_wild_pointers();
    set.count = -1;
    with_endless_count();
    labels[0] = (struct label){TEXT("query"), {-1, long_text}};
    labels[1] = (struct label){{100, long_text}, TEXT("a")};
    set.count = 2;
    with_long_texts();
    begin(1, "/cart", NULL);
    record.valid = 2;
    with_reserved_validity();
    memset(record.span, 0, 8);
    record.valid = 1;
    with_half_of_the_ids();
    begin(1, "/cart", NULL);
    record.attributes[0] = 200;
    with_unknown_key();
    set_record(NULL);
    for (int index = 0; index < 40; index++)
        many[index] = (struct label){{1 + index, long_text}, TEXT("a")};
    set = (struct set){many, 40, 40};
    set_labels(&set);
    with_many_labels();
    set_labels(NULL);
    many[0] = (struct label){TEXT("tenant"), {3, constants.text}};
    set.count = 1;
    set_labels(&set);
    with_untouched_constant();
    set_labels(NULL);
    return unused;
}

int main(int count, char **argv) {
    pthread_t thread;
    ms = NUMBER(argv[2]);
    publish_keys();
#ifndef BUILT_IN
    // The profiler knows the process before it has the library.
    BURN(50);
    void *library = dlopen(argv[3], RTLD_LAZY);
    if (!library)
        return puts(dlerror());
    set_record = dlsym(library, "publish_record");
    set_labels = dlsym(library, "publish_set");
#endif
    SAY("ready");
    if (!strcmp(argv[1], "steady")) {
        begin(0xa, "/cart", &ada);
        descend(25);
        return 0;
    }
    if (!strcmp(argv[1], "waiting"))
        pthread_create(&thread, NULL, sleep_for_ada, NULL);
    void *(*work)(void *) = !strcmp(argv[1], "switching") ? switching
                            : !strcmp(argv[1], "waiting") ? nap_for_bo
                            : !strcmp(argv[1], "serving") ? serving
                                                          : hostile;
    pthread_create(&thread, NULL, work, NULL);
    pthread_join(thread, NULL);
}
