// hanging FOLDER FILE: mounts a FUSE file system in which any name is FILE, padded to 4 MiB, and
// says "ready". A sync takes 20 ms. After SIGUSR1 it answers no more reads.

#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/fuse.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

#include "workload.h"

static char content[4 << 20];
static int device;
static volatile sig_atomic_t hangs;

static struct {
    struct fuse_in_header header;
    struct fuse_read_in read;
    char rest[1 << 17];
} request;

static void hang(int) {
    hangs = 1;
}

static void reply(int error, const void *body, size_t size) {
    struct fuse_out_header header = {sizeof header + size, -error, request.header.unique};
    writev(device, (struct iovec[]){{&header, sizeof header}, {(void *)body, size}}, 2);
}

#define REPLY(type, ...) reply(0, &(struct type){__VA_ARGS__}, sizeof(struct type))

static struct fuse_attr attributes(long node) {
    int kind = node == FUSE_ROOT_ID ? S_IFDIR : S_IFREG;
    return (struct fuse_attr){.ino = node, .size = sizeof content, .mode = kind | 0755, .nlink = 1};
}

int main(int, char **argv) {
    char options[80];
    device = open("/dev/fuse", O_RDWR);
    sprintf(options, "fd=%d,rootmode=40000,user_id=0,group_id=0,allow_other", device);
    if (read(open(argv[2], O_RDONLY), content, sizeof content) <= 0 ||
        mount("hanging", argv[1], "fuse", 0, options))
        err(1, "cannot mount");
    signal(SIGUSR1, hang);
    SAY("ready");
    while (read(device, &request, sizeof request) > 0) {
        switch (request.header.opcode) {
        case FUSE_INIT:
            REPLY(fuse_init_out, .major = 7, .minor = 31, .max_write = 4096,
                  .max_readahead = 1 << 16, .flags = FUSE_ASYNC_READ);
            break;
        case FUSE_LOOKUP:
            REPLY(fuse_entry_out, .nodeid = 2, .attr = attributes(2));
            break;
        case FUSE_GETATTR:
            REPLY(fuse_attr_out, .attr = attributes(request.header.nodeid));
            break;
        case FUSE_OPEN:
            REPLY(fuse_open_out, .open_flags = FOPEN_KEEP_CACHE);
            break;
        case FUSE_STATFS:
            REPLY(fuse_statfs_out, .st.bsize = 4096);
            break;
        case FUSE_READ:
            if (!hangs)
                reply(0, content + request.read.offset, request.read.size);
            break;
        case FUSE_FSYNC:
            usleep(20000);
            reply(0, NULL, 0);
            break;
        case FUSE_FORGET:
        case FUSE_BATCH_FORGET:
            break;
        default:
            reply(ENOSYS, NULL, 0);
        }
    }
    return 0;
}
