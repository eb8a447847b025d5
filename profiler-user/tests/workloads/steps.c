// steps STEP...: does as it is told, and fails if it cannot.
//   open LIBRARY     loads a library made from colour.c, where the last closed one was
//   burn MS          burns in it, right under main
//   close            unloads it
//   pause WORD       says "at WORD", and waits for a line
//   unlink PATH      deletes a file
//   storm TIMES      maps and unmaps code
//   crowd            makes 60,000 mappings, 2,000 of them executable
//   again TIMES      goes back to the first step, until it has come here that often
//   memfd FILE MS    becomes a copy of a program in memory
//   spawn FILE MS    runs a program to its end, as process 500 of this PID namespace
//   leave MS         ends the main thread, and leaves another that says "ready" and burns in
//                    survive > toil

#define _GNU_SOURCE
#include <dlfcn.h>
#include <err.h>
#include <fcntl.h>
#include <linux/sched.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/wait.h>
#include <unistd.h>

#include "workload.h"

#define MUST(condition) ((condition) ? (void)0 : err(1, "%s", #condition))
#define PAGE 4096

static pthread_t leader;

FRAME void toil(long ms) {
    BURN(ms);
}

FRAME void *survive(void *ms) {
    MUST(pthread_join(leader, NULL) == 0);
    SAY("ready");
    toil((long)ms);
    return NULL;
}

static void crowd(int file) {
    for (int count = 0; count < 60000; count++) {
        int protection = count % 30 ? PROT_READ : PROT_READ | PROT_EXEC;
        MUST(mmap(NULL, PAGE, protection, MAP_PRIVATE, file, 0) != MAP_FAILED);
    }
}

static void spawn(char *program, char *ms) {
    pid_t pid = 500;
    struct clone_args wish = {.exit_signal = SIGCHLD, .set_tid = (long)&pid, .set_tid_size = 1};
    long child = syscall(SYS_clone3, &wish, sizeof wish);
    if (child == 0)
        execl(program, program, ms, NULL);
    int status;
    MUST(child == pid && waitpid(pid, &status, 0) == pid && status == 0);
}

int main(int, char **argv) {
    void *library = NULL, *vacant = NULL;
    void (**entry)(long) = NULL;
    int self = open("/proc/self/exe", O_RDONLY);
    long rounds = 0;
    for (char **next = argv + 1; *next;) {
        char *step = *next++;
        if (!strcmp(step, "open")) {
            MUST(library = dlopen(*next++, RTLD_NOW));
            entry = dlsym(library, "entry");
            MUST(!vacant || entry == vacant);
        } else if (!strcmp(step, "burn")) {
            (*entry)(NUMBER(*next++));
        } else if (!strcmp(step, "close")) {
            MUST(dlclose(library) == 0);
            vacant = entry;
        } else if (!strcmp(step, "pause")) {
            dprintf(1, "at %s\n", *next++);
            char byte;
            MUST(read(0, &byte, 1) == 1);
        } else if (!strcmp(step, "unlink")) {
            MUST(unlink(*next++) == 0);
        } else if (!strcmp(step, "storm")) {
            for (long left = NUMBER(*next++); left; left--)
                MUST(!munmap(mmap(NULL, PAGE, PROT_READ | PROT_EXEC, MAP_PRIVATE, self, 0), PAGE));
        } else if (!strcmp(step, "crowd")) {
            crowd(self);
        } else if (!strcmp(step, "again")) {
            if (++rounds < NUMBER(*next++))
                next = argv + 1;
        } else if (!strcmp(step, "memfd")) {
            int copy = memfd_create("copy", MFD_CLOEXEC);
            MUST(sendfile(copy, open(*next, O_RDONLY), NULL, 1 << 30) > 0);
            MUST(fexecve(copy, next, environ) == 0);
        } else if (!strcmp(step, "spawn")) {
            spawn(next[0], next[1]);
            next += 2;
        } else if (!strcmp(step, "leave")) {
            pthread_t survivor;
            leader = pthread_self();
            MUST(pthread_create(&survivor, NULL, survive, (void *)NUMBER(*next)) == 0);
            // `pthread_exit` comes to this, but first loads a library that the guest may lack.
            SYSCALL(SYS_exit, 0, 0, 0);
        } else {
            errx(1, "there is no step %s", step);
        }
    }
    return 0;
}
