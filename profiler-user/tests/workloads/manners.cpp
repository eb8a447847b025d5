// manners [again]: uses the allocator in every way that a sampler could spoil, and prints what it finds.
// Only planted keeps its 8 MiB. It ends by running itself again, which does the same.

#include <dlfcn.h>
#include <malloc.h>
#include <pthread.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <new>

#include "workload.h"

#define CHECK(claim) ((claim) || (printf("untrue: %s\n", #claim), fflush(stdout), _exit(1), 0))

void *volatile last;
volatile size_t too_much = SIZE_MAX / 4;
pthread_key_t key;

struct alignas(256) Aligned {
    char room[5000];
};

extern "C" FRAME void planted() {
    for (int block = 0; block < 8192; block++) last = new char[1024];
}

extern "C" FRAME void tidy() {
    for (size_t bytes = 1; bytes < 300000; bytes += bytes / 16 + 1) {
        errno = EDOM;
        char *block = (char *)memset(malloc(bytes), 7, bytes);
        CHECK(malloc_usable_size(block) >= bytes);
        block = (char *)realloc(block, 2 * bytes);
        CHECK(block[bytes - 1] == 7);
        block = (char *)reallocarray(block, 1, bytes);
        CHECK(block[0] == 7 && errno == EDOM);
        free(last = block);
        CHECK(((char *)(last = calloc(3, bytes)))[3 * bytes - 1] == 0);
        free(last);
        void *aligned = nullptr;
        CHECK(posix_memalign(&aligned, 4096, bytes) == 0 && (uintptr_t)(last = aligned) % 4096 == 0);
        free(last);
        CHECK((uintptr_t)(last = aligned_alloc(64, 64 * bytes)) % 64 == 0);
        free(last);
        CHECK((uintptr_t)(last = new Aligned) % 256 == 0);
        delete (Aligned *)last;
        delete[] (char *)(last = new (std::nothrow) char[bytes]);
    }
}

extern "C" FRAME void failing() {
    void *kept = malloc(100000), *untouched = &kept;
    errno = 0;
    last = malloc(too_much);
    printf("malloc %p %d\n", last, errno);
    printf("calloc %p\n", last = calloc(too_much, 64));
    CHECK((last = realloc(kept, too_much)) == nullptr);
    printf("posix_memalign %d\n", posix_memalign(&untouched, 3, 10));
    printf("nothrow %p\n", last = new (std::nothrow) char[too_much]);
    if (getenv("MAY_THROW")) {
        try {
            last = new char[too_much];
        } catch (const std::bad_alloc &) {
            puts("bad_alloc");
        }
    }
}

void *in_thread(void *) {
    for (int turn = 0; turn < 200; turn++) {
        void *volatile block = malloc(1 + 97 * turn);
        free(block);
    }
    pthread_setspecific(key, malloc(300000));
    return malloc(300000);
}

int main(int argc, char **argv) {
    CHECK(dlerror() == nullptr && dlopen("no such library", RTLD_NOW) == nullptr);
    struct sigaction alarm = {};
    alarm.sa_handler = [](int) {};
    alarm.sa_flags = SA_RESTART;
    itimerval often = {{0, 200}, {0, 200}}, never = {};
    CHECK(sigaction(SIGALRM, &alarm, nullptr) == 0 && setitimer(ITIMER_REAL, &often, nullptr) == 0);
    tidy();
    CHECK(strstr(dlerror(), "no such library"));
    failing();
    fflush(stdout);
    pthread_key_create(&key, free);
    for (int turn = 0; turn < 20; turn++) {
        pthread_t thread;
        void *given;
        int status = -1;
        CHECK(pthread_create(&thread, nullptr, in_thread, nullptr) == 0);
        bool forks_beside_it = getenv("MAY_FORK_BESIDE_THREADS");
        CHECK(forks_beside_it || pthread_join(thread, &given) == 0);
        if (fork() == 0) tidy(), _exit(0);
        CHECK(wait(&status) > 0 && status == 0);
        CHECK(!forks_beside_it || pthread_join(thread, &given) == 0);
        free(given);
        CHECK(dlclose(dlopen("libresolv.so.2", RTLD_NOW)) == 0);
    }
    setitimer(ITIMER_REAL, &never, nullptr);
    planted();
    return argc > 1 ? 0 : execl(argv[0], argv[0], "again", nullptr);
}
