// jit MS [FOLDER]: says "ready", then burns under main > enter in four pieces of code that it
// made, in turn. They are at 0x10000000 and each 0x100 bytes on. With FOLDER it describes the
// first three in a jitdump file there.

#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "workload.h"

#define PIECE(number) (0x10000000L + 0x100 * (number))

// push %rbp; mov %rsp,%rbp; 1: dec %rdi; jnz 1b; pop %rbp; ret
static const char CODE[] = "\x55\x48\x89\xe5\x48\xff\xcf\x75\xfb\x5d\xc3";

static int dump;

#define PUT(type, ...) write(dump, (type[]){__VA_ARGS__}, sizeof (type[]){__VA_ARGS__})

static uint64_t now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000L + time.tv_nsec;
}

static void begin_record(uint32_t kind, uint32_t body_bytes) {
    PUT(uint32_t, kind, 24 + body_bytes);
    PUT(uint64_t, now());
    PUT(uint32_t, getpid(), getpid());
}

static void load(const char *name, uint64_t address, uint64_t index) {
    begin_record(0, 32 + strlen(name) + 1 + sizeof CODE);
    PUT(uint64_t, address, address, sizeof CODE, index);
    write(dump, name, strlen(name) + 1);
    write(dump, CODE, sizeof CODE);
}

static void describe(const char *folder) {
    char path[4096];
    snprintf(path, sizeof path, "%s/jit-%d.dump", folder, getpid());
    dump = open(path, O_RDWR | O_CREAT | O_TRUNC, 0644);
    PUT(uint32_t, 0x4a695444, 1, 40, 62, 0, getpid());
    PUT(uint64_t, now(), 0);
    // The mapping is what tells a profiler of the file.
    mmap(0, 4096, PROT_READ | PROT_EXEC, MAP_PRIVATE, dump, 0);

    load("first method", PIECE(0), 1);
    begin_record(99, 0); // of a kind that no reader knows
    load("replaced", PIECE(1), 2);
    load("second", PIECE(1), 3);
    load("moved", PIECE(9), 4);
    begin_record(1, 40);
    PUT(uint64_t, PIECE(2), PIECE(9), PIECE(2), sizeof CODE, 4);
    begin_record(0, 1000); // half written
}

FRAME void enter(long ms) {
    FOR_CPU_MS(ms) {
        for (int piece = 0; piece < 4; piece++)
            ((void (*)(long))PIECE(piece))(300000);
    }
}

int main(int argc, char **argv) {
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED;
    mmap((void *)PIECE(0), 4096, PROT_READ | PROT_WRITE | PROT_EXEC, flags, -1, 0);
    for (int piece = 0; piece < 4; piece++)
        memcpy((void *)PIECE(piece), CODE, sizeof CODE);
    if (argc > 2)
        describe(argv[2]);
    SAY("ready");
    enter(NUMBER(argv[1]));
    return 0;
}
