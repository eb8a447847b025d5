// crossings: uses $MS milliseconds of CPU in the shape $SHAPE. Each shape passes through another of
// the places where Go's runtime changes stacks. As a library, it does the same in Run.
package main

/*
#include "workload.h"

extern void calledBack(long ms);

// C is free to use the register in which Go keeps its goroutine.
FRAME static void c_leaf(long ms) {
    FOR_CPU_MS(ms) {
        for (long turn = 0; turn < 100000; turn++)
            __asm__ volatile("xor %%r14d, %%r14d" ::: "r14");
    }
}

FRAME static void c_outer(long ms) {
    c_leaf(ms);
    KEEP_FRAME();
}

FRAME static void c_caller(long ms) {
    calledBack(ms);
    KEEP_FRAME();
}
*/
import "C"

import (
	"os"
	"runtime"
	"runtime/debug"
	"strconv"
	"syscall"
	"time"
)

var sum int

func cpuMs() int64 {
	var usage syscall.Rusage
	syscall.Getrusage(syscall.RUSAGE_SELF, &usage)
	return (usage.Utime.Nano() + usage.Stime.Nano()) / 1e6
}

// It has no frame, so frame pointers alone would skip its caller.
//
//go:noinline
func leaf() {
	for turn := 0; turn < 2000; turn++ {
		sum += turn
	}
}

func inner() { leaf() }

func outer() { inner() }

//go:noinline
func inlining() { outer() }

//go:noinline
func ping(depth int) byte {
	var room [900]byte
	room[depth] = 1
	if depth == 0 {
		return 0
	}
	return pong(depth-1) + room[depth/2]
}

//go:noinline
func pong(depth int) byte { return ping(depth) + 1 }

var grown = make(chan byte)

func grow() { grown <- ping(40) }

//go:noinline
func growing() {
	go grow()
	<-grown
}

var stats runtime.MemStats

//go:noinline
func onSystemStack() { runtime.ReadMemStats(&stats) }

//go:noinline
func yielding() { runtime.Gosched() }

//go:noinline
func timing() { time.Now() }

//go:noinline
func signalling() { syscall.Tgkill(syscall.Getpid(), syscall.Gettid(), syscall.SIGPROF) }

// Its first instruction faults.
//
//go:noinline
func load(from *int) int { return *from }

//go:noinline
func faulting() {
	defer func() { recover() }()
	sum += load(nil)
}

//go:noinline
func repeat(ms int64, work func()) {
	for end := cpuMs() + ms; cpuMs() < end; {
		for turn := 0; turn < 100; turn++ {
			work()
		}
	}
}

// The goroutine's stack moves while C waits, and then C is called once more.
//
//export calledBack
func calledBack(ms C.long) {
	ping(100)
	C.c_outer(ms)
}

//export Run
func Run() {
	runtime.GOMAXPROCS(1)
	debug.SetGCPercent(-1)
	ms, _ := strconv.ParseInt(os.Getenv("MS"), 10, 64)
	switch shape := os.Getenv("SHAPE"); shape {
	case "in-c":
		C.c_outer(C.long(ms))
	case "called-back":
		C.c_caller(C.long(ms))
	case "signalling":
		// This gives the handler some work: it takes a traceback.
		runtime.SetCPUProfileRate(1)
		repeat(ms, signalling)
	default:
		shapes := map[string]func(){
			"inlining": inlining, "growing": growing, "system-stack": onSystemStack,
			"yielding": yielding, "timing": timing, "faulting": faulting,
		}
		repeat(ms, shapes[shape])
	}
}

func main() { Run() }
