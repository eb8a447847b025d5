// shop PORT: an HTTP service that builds, searches and packs an order for each request.
package main

import (
	"compress/gzip"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"log"
	"net/http"
	_ "net/http/pprof"
	"os"
	"regexp"
	"sort"
)

type item struct {
	Name  string `json:"name"`
	Price int    `json:"price"`
}

var seven = regexp.MustCompile(`item-\d*7`)

func buildOrder(count int) (order []item) {
	for n := 0; n < count; n++ {
		order = append(order, item{fmt.Sprint("item-", n*7919%1000), n % 97})
	}
	return order
}

func pack(order []item) string {
	sort.Slice(order, func(a, b int) bool { return order[a].Name < order[b].Name })
	text, _ := json.Marshal(order)
	_ = json.Unmarshal(text, &order)
	digest := sha256.New()
	packer := gzip.NewWriter(digest)
	_, _ = packer.Write(text)
	_ = packer.Close()
	return fmt.Sprintf("%d %x", len(seven.FindAll(text, -1))+len(order), digest.Sum(nil))
}

func main() {
	http.HandleFunc("/", func(out http.ResponseWriter, _ *http.Request) { fmt.Fprint(out, pack(buildOrder(3000))) })
	log.Fatal(http.ListenAndServe("127.0.0.1:"+os.Args[1], nil))
}
