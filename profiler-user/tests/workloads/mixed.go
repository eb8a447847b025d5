// mixed SHAPE (NAME MS)...: as awkward.c. It burns in Go ("go"), in C that Go called ("c"), or in
// the runtime's signal handler ("signals").
package main

/*
#include <sys/prctl.h>
#include "workload.h"

FRAME static void c_leaf(const char *name, long ms) {
    SYSCALL(SYS_prctl, PR_SET_NAME, name, 0);
    BURN(ms);
    SYSCALL(SYS_prctl, PR_SET_NAME, "done", 0);
}

FRAME static void c_outer(const char *name, long ms) {
    c_leaf(name, ms);
    KEEP_FRAME();
}

static void rename_to(const char *name) {
    prctl(PR_SET_NAME, name);
}
*/
import "C"

import (
	"os"
	"runtime"
	"strconv"
	"syscall"
)

// The main thread's name is the process's.
func init() {
	runtime.LockOSThread()
}

func cpuMs() int64 {
	var usage syscall.Rusage
	syscall.Getrusage(syscall.RUSAGE_THREAD, &usage)
	return (usage.Utime.Nano() + usage.Stime.Nano()) / 1e6
}

// It has no frame, so frame pointers alone would skip its caller.
//
//go:noinline
func leaf() (sum int) {
	for turn := 0; turn < 1000000; turn++ {
		sum += turn
	}
	return
}

//go:noinline
func inGo(name *C.char, ms int64) {
	C.rename_to(name)
	for end := cpuMs() + ms; cpuMs() < end; {
		leaf()
	}
	C.rename_to(C.CString("done"))
}

//go:noinline
func inC(name *C.char, ms int64) {
	C.c_outer(name, C.long(ms))
}

//go:noinline
func signalled(name *C.char, ms int64) {
	C.rename_to(name)
	process, thread := syscall.Getpid(), syscall.Gettid()
	for end := cpuMs() + ms; cpuMs() < end; {
		syscall.Tgkill(process, thread, syscall.SIGWINCH)
	}
	C.rename_to(C.CString("done"))
}

func main() {
	for turn := os.Args[2:]; len(turn) > 0; turn = turn[2:] {
		name := C.CString(turn[0])
		ms, _ := strconv.ParseInt(turn[1], 10, 64)
		switch os.Args[1] {
		case "go":
			inGo(name, ms)
		case "signals":
			signalled(name, ms)
		default:
			inC(name, ms)
		}
	}
}
