// Plugin is the program of the plain driver. Package plaindriver describes its arguments.
package main

import (
	"log"
	"os"

	"github.com/belay-storage/belay/test/plaindriver"
)

func main() {
	if err := plaindriver.Main(os.Args[1:]); err != nil {
		log.Fatal(err)
	}
}
