// profiled CPU_FILE HEAP_FILE: writes Go's own profiles of itself.
package main

import (
	"os"
	"runtime"
	"runtime/pprof"
	"syscall"
	"time"
)

var kept [][]byte
var sum int

func cpuTime() time.Duration {
	var usage syscall.Rusage
	check(syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return time.Duration(usage.Utime.Nano())
}

//go:noinline
func burn(length time.Duration) {
	for end := cpuTime() + length; cpuTime() < end; {
		for turn := 0; turn < 1000000; turn++ {
			sum += turn
		}
	}
}

//go:noinline
func hoard() {
	for block := 0; block < 8; block++ {
		kept = append(kept, make([]byte, 1<<20))
	}
}

func create(path string) *os.File {
	file, err := os.Create(path)
	check(err)
	return file
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func main() {
	runtime.MemProfileRate = 1
	hoard()
	runtime.GC()
	check(pprof.WriteHeapProfile(create(os.Args[2])))

	check(pprof.StartCPUProfile(create(os.Args[1])))
	burn(400 * time.Millisecond)
	pprof.StopCPUProfile()
}
