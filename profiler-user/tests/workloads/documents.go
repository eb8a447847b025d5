// documents FILE: a service that says "ready", waits for a line, turns documents into JSON and back, and
// writes Go's own heap profile. It then says "done", and waits.
package main

import (
	"encoding/json"
	"fmt"
	"os"
	"runtime"
	"runtime/pprof"
	"strings"
)

var kept []any

func main() {
	fmt.Println("ready")
	fmt.Scanln()
	for turn := 0; turn < 30000; turn++ {
		document := map[string]any{"id": turn, "text": strings.Repeat("word ", turn%2000), "tags": strings.Fields("a b c d")}
		text, _ := json.Marshal(document)
		var copied any
		if json.Unmarshal(text, &copied) == nil && turn%4 == 0 {
			kept = append(kept, copied)
		}
	}
	runtime.GC()
	file, err := os.Create(os.Args[1])
	if err != nil || pprof.WriteHeapProfile(file) != nil {
		os.Exit(1)
	}
	fmt.Println("done")
	fmt.Scanln()
}
