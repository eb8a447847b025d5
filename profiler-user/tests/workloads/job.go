// job PARSE OTHERS: a fixed amount of work, in hundredths of the usual for parse and for the rest.
package main

import (
	"os"
	"sort"
	"strconv"
)

var numbers = make([]int, 4096)
var kept map[string]int

//go:noinline
func parse(rounds int) int {
	hash := 1
	for round := 0; round < rounds*200; round++ {
		for _, number := range numbers {
			hash = (hash^number)*16777619 + 1
		}
	}
	return hash
}

//go:noinline
func plan(rounds int) {
	for round := 0; round < rounds*3; round++ {
		for index := range numbers {
			numbers[index] = (index + round) * 2654435761 % 1000003
		}
		sort.Ints(numbers)
	}
}

//go:noinline
func reply(rounds int) {
	for round := 0; round < rounds; round++ {
		kept = map[string]int{}
		for key := 0; key < 4000; key++ {
			kept[strconv.Itoa(key)] = key
		}
	}
}

func main() {
	parsing, _ := strconv.Atoi(os.Args[1])
	others, _ := strconv.Atoi(os.Args[2])
	plan(others)
	numbers[0] = parse(parsing)
	reply(others)
}
