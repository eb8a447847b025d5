// parked CROWD: parks goroutines in known waits, CROWD of them in `crowd`. It prints its own
// goroutine profile, then "ready", and waits for the end of its input.
package main

import (
	"fmt"
	"net"
	"os"
	"runtime/pprof"
	"strconv"
	"strings"
	"sync"
	"time"
)

var gate sync.Mutex
var never = make(chan int)

func crowd()                    { <-never }
func locked_out()               { gate.Lock() }
func dozing()                   { time.Sleep(time.Hour) }
func listening(socket net.Conn) { _, _ = socket.Read(make([]byte, 1)) }
func reading()                  { _, _ = os.Stdin.Read(make([]byte, 1)) }
func start(count int, wait func()) {
	for ; count > 0; count-- {
		go func() { wait() }()
	}
}

func main() {
	size, _ := strconv.Atoi(os.Args[1])
	socket, _ := net.ListenUDP("udp", &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1)})
	gate.Lock()
	start(7, locked_out)
	start(size, crowd)
	start(3, dozing)
	start(1, func() { listening(socket) })
	// The profile is read only once all have parked.
	for time.Sleep(50 * time.Millisecond); size < 1000 && !are_parked(); {
		time.Sleep(50 * time.Millisecond)
	}
	if size < 1000 {
		_ = pprof.Lookup("goroutine").WriteTo(os.Stdout, 1)
	}
	fmt.Println("ready")
	reading()
}

func are_parked() bool {
	var dump strings.Builder
	_ = pprof.Lookup("goroutine").WriteTo(&dump, 2)
	return !strings.Contains(dump.String(), "[runnable]") && strings.Count(dump.String(), "[running]") == 1
}
