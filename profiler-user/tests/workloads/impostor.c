// impostor stall|doze|idle CHILDREN: poses as CPython 3.9, says "ready", and after a line of input forks
// that many children and says "forked". With "stall", each child runs for a moment in a frame whose
// code lies in a page that userfaultfd never fills. With "doze", it then sleeps there.
// Build it with -rdynamic.

#include <err.h>
#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "workload.h"

// As words, with that version's offsets.
static void *frame[32], *thread[32] = {[3] = frame}, *interpreter[8] = {[1] = thread};
void *_PyRuntime[8] = {[4] = interpreter};

void PyFrame_GetBack(void) {}

FRAME void _PyEval_EvalFrameDefault(void *code, int dozes) {
    frame[4] = code;
    thread[22] = (void *)pthread_self();
    if (dozes)
        pause();
    BURN(20);
}

static void *page_that_never_comes(void) {
    long size = getpagesize(), faults = syscall(SYS_userfaultfd, O_CLOEXEC);
    void *page = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    struct uffdio_register missing = {{(long)page, size}, UFFDIO_REGISTER_MODE_MISSING};
    if (ioctl(faults, UFFDIO_API, &(struct uffdio_api){.api = UFFD_API}) ||
        ioctl(faults, UFFDIO_REGISTER, &missing))
        err(1, "cannot use userfaultfd");
    return page;
}

int main(int, char **argv) {
    SAY("ready");
    getchar();
    for (long left = NUMBER(argv[2]); left > 0; left--) {
        if (fork() == 0) {
            if (strcmp(argv[1], "idle"))
                _PyEval_EvalFrameDefault(page_that_never_comes(), !strcmp(argv[1], "doze"));
            pause();
        }
    }
    SAY("forked");
    pause();
}
