// Belay keeps FUSE mounts alive through the crashes of their daemons.
package main

import (
	"os"

	"github.com/belay-storage/belay/internal/cli"
)

func main() {
	os.Exit(cli.Main(os.Args))
}
