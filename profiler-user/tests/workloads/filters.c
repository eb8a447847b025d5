// filters MS NAME...: for each NAME in turn, loads a BPF program of that name, spends MS running
// it, and unloads it. The process is called NAME while it runs the program, and only then.

#include <err.h>
#include <linux/bpf.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "workload.h"

#define LENGTH 2000

static struct bpf_insn code[LENGTH];
static char packet[64];

int main(int, char **argv) {
    code[0] = (struct bpf_insn){.code = BPF_ALU64 | BPF_MOV | BPF_K, .imm = 1};
    for (int index = 1; index < LENGTH - 1; index++)
        code[index] = (struct bpf_insn){.code = BPF_ALU64 | BPF_MUL | BPF_X};
    code[LENGTH - 1].code = BPF_JMP | BPF_EXIT;

    for (char **name = argv + 2; *name; name++) {
        static union bpf_attr load, run;
        load.prog_type = BPF_PROG_TYPE_SOCKET_FILTER;
        load.insns = (long)code;
        load.insn_cnt = LENGTH;
        load.license = (long)"GPL";
        strncpy(load.prog_name, *name, sizeof load.prog_name - 1);
        run.test.prog_fd = syscall(SYS_bpf, BPF_PROG_LOAD, &load, sizeof load);
        run.test.data_in = (long)packet;
        run.test.data_size_in = sizeof packet;
        run.test.repeat = 1000;
        prctl(PR_SET_NAME, *name);
        FOR_CPU_MS(NUMBER(argv[1])) {
            if (syscall(SYS_bpf, BPF_PROG_TEST_RUN, &run, sizeof run))
                err(1, "cannot run %s", *name);
        }
        prctl(PR_SET_NAME, "between");
        close(run.test.prog_fd);
    }
    return 0;
}
