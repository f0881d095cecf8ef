package role

import (
	"encoding/json"
	"errors"
	"io"
	"os"

	"github.com/spf13/pflag"

	"github.com/belay-storage/belay/internal/keep/inpod"
)

// The controller runs these in a relay's container, again and again until they answer in time.
// So they must start quickly on a node that is overloaded, and under the container's limits.

func onHolderDir(name string, work func(holderDir string) error) func([]string) error {
	return func(args []string) error {
		var holderDir string
		flags := pflag.NewFlagSet("belay serve "+name, pflag.ContinueOnError)
		addHolderDirFlag(flags, &holderDir)
		if err := parseFlags(flags, args); err != nil {
			return err
		}
		return work(holderDir)
	}
}

func deliverSecret(holderDir string) error {
	const largest = 4 << 20 // A Secret holds 1 MiB.
	var secret inpod.Secret
	if json.NewDecoder(io.LimitReader(os.Stdin, largest)).Decode(&secret) != nil {
		return errors.New("standard input is not a JSON object of base64 values") // The decoder's error may quote it.
	}
	return inpod.Deliver(holderDir, secret)
}

func sayIfMounted(holderDir string) error {
	switch mounted, err := inpod.Mounted(holderDir); {
	case err != nil:
		return err
	case mounted:
		return statusError(inpod.ExitMounted)
	}
	return statusError(inpod.ExitUnmounted)
}
