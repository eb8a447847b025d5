// workers KIND: says "ready", and keeps a worker of the kernel busy for ever. The worker is one of
// this process's threads where the kernel makes it so. KIND is "vhost" or "io_uring".

#define _GNU_SOURCE
#include <fcntl.h>
#include <linux/io_uring.h>
#include <linux/vhost.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "workload.h"

static long checked(long result, const char *what) {
    if (result < 0) {
        perror(what);
        exit(1);
    }
    return result;
}

// Each kick wakes the worker, which finds that the queue has no back end.
static void kick_vhost(void) {
    int device = checked(open("/dev/vhost-net", O_RDWR), "/dev/vhost-net");
    checked(ioctl(device, VHOST_SET_OWNER), "VHOST_SET_OWNER");
    struct vhost_vring_file kick = {.index = 1, .fd = eventfd(0, 0)};
    checked(ioctl(device, VHOST_SET_VRING_KICK, &kick), "VHOST_SET_VRING_KICK");
    SAY("ready");
    for (;;) eventfd_write(kick.fd, 1);
}

// The one entry is submitted over and over.
static void read_through_io_uring(void) {
    static char buffer[1 << 20];
    struct io_uring_params ring = {0};
    int file = checked(syscall(SYS_io_uring_setup, 1, &ring), "io_uring_setup");
    int access = PROT_READ | PROT_WRITE;
    char *queues = mmap(0, 4096, access, MAP_SHARED, file, IORING_OFF_SQ_RING);
    struct io_uring_sqe *entry = mmap(0, sizeof *entry, access, MAP_SHARED, file, IORING_OFF_SQES);
    entry->opcode = IORING_OP_READ;
    entry->flags = IOSQE_ASYNC;
    entry->fd = open("/dev/urandom", O_RDONLY);
    entry->addr = (long)buffer;
    entry->len = sizeof buffer;
    SAY("ready");
    for (;;) {
        ++*(volatile unsigned *)(queues + ring.sq_off.tail);
        syscall(SYS_io_uring_enter, file, 1, 1, IORING_ENTER_GETEVENTS, 0, 0);
        *(volatile unsigned *)(queues + ring.cq_off.head) = *(volatile unsigned *)(queues + ring.cq_off.tail);
    }
}

int main(int count, char **arguments) {
    if (!strcmp(arguments[1], "vhost"))
        kick_vhost();
    else
        read_through_io_uring();
}
