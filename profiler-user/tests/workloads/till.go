// till MODE SECONDS WHERE: a service with an idle pool, and four threads that serve requests for so
// long. In the end it prints the microseconds that they have spent in the mode's function.
//
//	lock        `debit` wants a lock that `refresh_rates` holds over a slow call
//	downstream  `fetch_quote` asks the port WHERE
//	disk        `save_receipt` syncs the file WHERE
package main

import (
	"fmt"
	"net"
	"os"
	"strconv"
	"sync"
	"time"
)

var rates sync.Mutex

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func stand_by(jobs chan func()) {
	for job := range jobs {
		job()
	}
}

func pause_for(ms time.Duration) { time.Sleep(ms * time.Millisecond) }

func refresh_rates() {
	rates.Lock()
	defer rates.Unlock()
	time.Sleep(90 * time.Millisecond)
}

func keep_rates() {
	for ; ; pause_for(3) {
		refresh_rates()
	}
}

func debit() {
	rates.Lock()
	defer rates.Unlock()
}

func fetch_quote(peer net.Conn) {
	answer := []byte{0}
	_, err := peer.Write(answer)
	check(err)
	_, err = peer.Read(answer)
	check(err)
}

func save_receipt(file *os.File) { check(file.Sync()) }

func serve(end time.Time) (spent time.Duration) {
	planted := debit
	switch where := os.Args[3]; os.Args[1] {
	case "downstream":
		peer, err := net.Dial("tcp", "127.0.0.1:"+where)
		check(err)
		planted = func() { fetch_quote(peer) }
	case "disk":
		file, err := os.Open(where)
		check(err)
		planted = func() { save_receipt(file) }
	}
	for ; time.Now().Before(end); pause_for(15) {
		start := time.Now()
		planted()
		spent += time.Since(start)
	}
	return spent
}

func main() {
	seconds, err := strconv.ParseFloat(os.Args[2], 64)
	check(err)
	end := time.Now().Add(time.Duration(1e9 * seconds))
	jobs, spent := make(chan func()), make(chan time.Duration)
	for index := 0; index < 12; index++ {
		go stand_by(jobs)
	}
	if os.Args[1] == "lock" {
		jobs <- keep_rates
	}
	for index := 0; index < 4; index++ {
		jobs <- func() { spent <- serve(end) }
	}
	fmt.Println((<-spent + <-spent + <-spent + <-spent).Microseconds())
}
