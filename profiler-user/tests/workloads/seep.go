// seep ROUNDS RATE: as seep.c when that is a service, with Go's sizes of 208 and 4,096 bytes.
// It does not link Go's heap profile, so it samples only if RATE is not 0.
package main

import (
	"fmt"
	"os"
	"runtime"
	"strconv"
	"time"
)

type node struct {
	next *node
	room [200]byte
}

var kept *node
var last []byte

func link(next *node) *node {
	return &node{next: next}
}

//go:noinline
func leak() {
	kept = link(kept)
}

//go:noinline
func churn() {
	last = make([]byte, 4096)
}

func main() {
	rounds, _ := strconv.Atoi(os.Args[1])
	runtime.MemProfileRate, _ = strconv.Atoi(os.Args[2])
	fmt.Println("ready")
	fmt.Scanln()
	for round := 1; round <= rounds; round++ {
		leak()
		churn()
		if round%200 == 0 {
			time.Sleep(time.Millisecond)
		}
	}
	runtime.GC()
	fmt.Println("done")
	fmt.Scanln()
}
