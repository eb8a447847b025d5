// cart SECONDS: prices carts for that CPU time, through an interface that has one hot type.
package main

import (
	"os"
	"strconv"
	"syscall"
)

type rule interface{ apply(total int) int }
type tax struct{}
type gift struct{}

func (tax) apply(total int) int  { return (total*31 + 7) % 1000003 }
func (gift) apply(total int) int { return total }

var rules = []rule{tax{}, gift{}}

//go:noinline
func price_cart(chosen rule) (total int) {
	for item := 0; item < 200000; item++ {
		total = chosen.apply(total) // hot
	}
	return total
}

func seconds() float64 {
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage)
	return float64(usage.Utime.Nano()) / 1e9
}

func main() {
	for end, _ := strconv.ParseFloat(os.Args[1], 64); seconds() < end; {
		price_cart(rules[0])
	}
}
