// requests MS [PROFILE]: serves three endpoints that share all their code at 6:3:1, while other
// goroutines are parked for requests. With PROFILE, Go's own profiler writes that file.
package main

import (
	"context"
	"crypto/sha256"
	"fmt"
	"os"
	"runtime/pprof"
	"strconv"
	"syscall"
	"time"
)

var endpoints = []string{"cart", "search", "cart", "cart", "pay", "cart", "search", "cart", "search", "cart"}

var sink byte

// Its assembly takes the register that otherwise has the goroutine.
//
//go:noinline
func handle(body []byte) {
	sink += sha256.Sum256(body)[0]
	for turn := 0; turn < 300000; turn++ {
		sink += byte(turn) ^ sink>>1
	}
}

//go:noinline
func awaitStock(never chan int) { <-never }

//go:noinline
func awaitPipe(file int) { syscall.Read(file, make([]byte, 1)) }

func cpuTime() time.Duration {
	var usage syscall.Rusage
	syscall.Getrusage(syscall.RUSAGE_SELF, &usage)
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

func park() {
	never, pipe := make(chan int), make([]int, 2)
	syscall.Pipe(pipe)
	for _, endpoint := range endpoints {
		pprof.Do(context.Background(), pprof.Labels("endpoint", endpoint), func(context.Context) { go awaitStock(never) })
	}
	// So many take more than one bucket of a map.
	many := []string{"trace_id", "0000000000000000000000000000ABCD"}
	for index := 1; index < 14; index++ {
		many = append(many, fmt.Sprint("key", index), fmt.Sprint("value", index))
	}
	pprof.Do(context.Background(), pprof.Labels(many...), func(context.Context) { go awaitPipe(pipe[0]) })
}

func main() {
	ms, _ := strconv.Atoi(os.Args[1])
	park()
	if len(os.Args) > 2 {
		file, _ := os.Create(os.Args[2])
		pprof.StartCPUProfile(file)
		defer pprof.StopCPUProfile()
	}
	fmt.Println("ready")
	body, random := make([]byte, 200<<10), uint32(1)
	for number := 0; cpuTime() < time.Duration(ms)*time.Millisecond; number++ {
		// Each ten start elsewhere, or a sampler could fall into step with them.
		if number%10 == 0 {
			random = random*1664525 + 1013904223
		}
		labels := pprof.Labels("endpoint", endpoints[(number+int(random>>16))%10], "span_id", fmt.Sprintf("%016x", number+1), "region", "north")
		pprof.Do(context.Background(), labels, func(context.Context) { handle(body) })
	}
}
