// leaky BEFORE AFTER: writes Go's heap profile before and after leak keeps 64 MiB more.
package main

import (
	"os"
	"runtime"
	"runtime/pprof"
)

var kept [][]byte

//go:noinline
func cache() {
	for block := 0; block < 3; block++ {
		kept = append(kept, make([]byte, 1<<20))
	}
}

//go:noinline
func leak(mebibytes int) {
	for block := 0; block < mebibytes; block++ {
		kept = append(kept, make([]byte, 1<<20))
	}
}

func write(path string) {
	runtime.GC()
	file, err := os.Create(path)
	if err == nil {
		err = pprof.WriteHeapProfile(file)
	}
	if err != nil {
		panic(err)
	}
}

func main() {
	runtime.MemProfileRate = 1
	cache()
	leak(16)
	write(os.Args[1])
	leak(64)
	write(os.Args[2])
}
