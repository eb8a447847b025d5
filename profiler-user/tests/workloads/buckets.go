// buckets: a service whose heap profile has 65,536 buckets or more. It goes on allocating under all of them.
package main

import (
	"runtime"
	"time"
)

var kept [1 << 16][]byte

//go:noinline
func descend(path, depth int) []byte {
	if depth == 0 {
		return make([]byte, 64)
	}
	if path>>(depth-1)&1 == 0 {
		return descend(path, depth-1)
	}
	block := descend(path, depth-1)
	block[0]++
	return block
}

func main() {
	runtime.MemProfileRate = 1
	for turn := 0; ; turn++ {
		kept[turn%len(kept)] = descend(turn, 16)
		if turn >= len(kept) && turn%100 == 0 {
			time.Sleep(20 * time.Millisecond)
		}
	}
}
