package role

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"strconv"

	"github.com/spf13/pflag"
	"golang.org/x/sys/unix"

	"github.com/belay-storage/belay/internal/keep/inpod"
	"github.com/belay-storage/belay/internal/linux/mount"
	"github.com/belay-storage/belay/internal/linux/proc"
)

// What follows `belay serve`. Mount pods outlive releases, so these names stay.
const (
	// Relay and Launcher are the first processes of a mount pod's containers.
	Relay    = "relay"
	Launcher = "launcher"
	// StandBy answers the callers of a volume that has no mount pod.
	StandBy = "stand-by"
	// Spare keeps a third copy of each FUSE mount on a node.
	Spare = "spare"
	// Trial fails if a mount pod's daemon has not been able to take the mount. It takes the holder folder.
	Trial = "trial"
	// Secret passes a volume's Secret from standard input to the node plugin.
	Secret = "secret"
	// Unmounted says by its exit status whether the node has a mount of a mount pod's volume.
	Unmounted = "unmounted"
	// Measure prints the usage of the file system at a path.
	Measure = "measure"
	// List says whether listing a folder gives EIO.
	List = "list"
	// Denied says whether a folder is closed to a user.
	Denied = "denied"
)

// servedBy returns the work of `belay serve NAME`, which takes the arguments after NAME.
// It returns nil for any other command line.
func servedBy(args []string) func(args []string) error {
	if len(args) < 3 || args[1] != "serve" {
		return nil
	}
	switch args[2] {
	case Relay:
		return serveRelay
	case Launcher:
		return serveLauncher
	case StandBy:
		return func([]string) error { return inpod.RunStandBy(context.Background()) }
	case Spare:
		return serveSpare
	case Trial:
		return onPath(inpod.CheckTrial)
	case Secret:
		return onHolderDir(Secret, deliverSecret)
	case Unmounted:
		return onHolderDir(Unmounted, sayIfMounted)
	case Measure:
		return onPath(func(path string) error { return mount.WriteUsage(os.Stdout, path) })
	case List:
		return onPath(func(path string) error { return mount.WriteBroken(os.Stdout, path) })
	case Denied:
		return serveDenied
	}
	return nil
}

func serveDenied(args []string) error {
	if len(args) != 2 {
		return errors.New("want a use as JSON, and a path")
	}
	return mount.WriteDenied(os.Stdout, args[0], args[1])
}

func onPath(work func(path string) error) func([]string) error {
	return func(args []string) error {
		if len(args) != 1 {
			return errors.New("want one path")
		}
		return work(args[0])
	}
}

func serveRelay(args []string) error {
	var config inpod.RelayConfig
	flags := containerFlags(Relay, &config.LauncherDir)
	addHolderDirFlag(flags, &config.HolderDir)
	flags.StringVar(&config.ReadyAddress, "ready", ":"+strconv.Itoa(inpod.ReadyPort), "listen at `ADDRESS` while this pod has the mount")
	return runContainer(flags, args, func(ctx context.Context, pod inpod.Pod) error {
		config.Pod = pod
		return inpod.RunRelay(ctx, config)
	})
}

func serveLauncher(args []string) error {
	var config inpod.LauncherConfig
	flags := containerFlags(Launcher, &config.LauncherDir)
	flags.StringVar(&config.SecretsDir, "secrets-dir", inpod.SecretsPath, "put the Secret's files in `DIR`")
	return runContainer(flags, args, func(ctx context.Context, pod inpod.Pod) error {
		config.Pod = pod
		return inpod.RunLauncher(ctx, config)
	})
}

func containerFlags(name string, launcherDir *string) *pflag.FlagSet {
	flags := pflag.NewFlagSet("belay serve "+name, pflag.ContinueOnError)
	flags.StringVar(launcherDir, "launcher-dir", inpod.LauncherPath, "the volume's launcher folder `DIR`")
	return flags
}

func addHolderDirFlag(flags *pflag.FlagSet, dir *string) {
	flags.StringVar(dir, "holder-dir", inpod.HolderPath, "the volume's holder folder `DIR`")
}

func parseFlags(flags *pflag.FlagSet, args []string) error {
	switch err := flags.Parse(args); {
	case errors.Is(err, pflag.ErrHelp):
		return statusError(0)
	case err != nil:
		return err
	case flags.NArg() > 0:
		return fmt.Errorf("%s takes only flags, and got %q", flags.Name(), flags.Arg(0))
	}
	return nil
}

// runContainer is the first process of a container in a mount pod. A signal asks it to leave. A second
// one does nothing: it may hold the last copy of a mount, and a kubelet that restarts sends SIGTERM again.
func runContainer(flags *pflag.FlagSet, args []string, work func(context.Context, inpod.Pod) error) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, unix.SIGTERM)
	defer stop()
	if err := parseFlags(flags, args); err != nil {
		return err
	}
	pod, err := inpod.ParsePod(os.Getenv(inpod.PodVariable))
	if err != nil {
		return err
	}
	proc.ShedSoon()
	return work(ctx, pod)
}
