//go:build linux && !nodriver

package cli

import (
	"errors"
	"fmt"
	"path/filepath"

	"github.com/spf13/cobra"
	"k8s.io/client-go/kubernetes"

	"github.com/belay-storage/belay/internal/driver"
	"github.com/belay-storage/belay/internal/pool"
	"github.com/belay-storage/belay/internal/report"
	"github.com/belay-storage/belay/internal/volume"
)

func newPoolCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "pool",
		Short: "Make a pool for dir and block volumes, and see who has them",
		Long: `A pool is a directory that every node mounts. It holds volumes, and the records of
which cluster owns each and which nodes hold it. Run these commands as root on a
machine that has the pool, or in the controller's pod, which has it at /pools/NAME.`,
		Example: `  belay pool init /mnt/shared/belay
  kubectl exec -n belay-system deploy/belay-controller -- belay pool list /pools/main`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.AddCommand(newPoolInitCommand(), newPoolListCommand(), newPoolShowCommand(), newPoolHandOverCommand())
	return cmd
}

// poolMade is the output of `belay pool init`.
type poolMade struct {
	ID      volume.PoolID `json:"id"`
	Dir     string        `json:"dir"`
	Created bool          `json:"created"`
}

func newPoolInitCommand() *cobra.Command {
	format := statusTable
	cmd := &cobra.Command{
		Use:   "init DIR",
		Short: "Mark a directory as a pool",
		Long: `Mark a directory as a pool, with an ID of its own. Do it once, with the storage
mounted: the marker is how Belay tells a pool from the empty folder under one that
is absent. A directory that is a pool already is left as it is.`,
		Example: "  belay pool init /mnt/shared/belay",
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			dir, err := filepath.Abs(args[0])
			if err != nil {
				return err
			}
			id, made, err := pool.Init(dir)
			switch {
			case err != nil:
				return err
			case format == statusJSON:
				return report.JSON(cmd.OutOrStdout(), poolMade{id, dir, made})
			case made:
				fmt.Fprintf(cmd.OutOrStdout(), "%s is now a pool, with the ID %s. Add it to the chart's values:\n\n  pools:\n    - {name: %s, path: %q}\n",
					report.Printable(dir), id, poolAt(dir).Name, dir)
			default:
				fmt.Fprintf(cmd.OutOrStdout(), "%s is a pool already, with the ID %s.\n", report.Printable(dir), id)
			}
			return nil
		},
	}
	cmd.Flags().VarP(&format, "output", "o", "table or json")
	return cmd
}

// poolAt names a pool after its directory, as in the controller's pod. A handle works with any name.
func poolAt(dir string) *pool.Pool {
	name := filepath.Base(dir)
	if !volume.IsPoolName(name) {
		name = "main"
	}
	return pool.New(name, dir)
}

// openVolume takes a volume's name or its handle.
func openVolume(dir, name string) (*pool.Volume, error) {
	p := poolAt(dir)
	handle, isHandle := volume.ParseHandle(volume.ID(name))
	if !isHandle {
		id, err := p.ID()
		if err != nil {
			return nil, err
		}
		if volume.FolderName(name) != name {
			return nil, fmt.Errorf("%q is neither the name nor the handle of a volume: see `belay pool list`", name)
		}
		handle = volume.Handle{Pool: p.Name, PoolID: id, Name: name}
	}
	return p.Open(handle)
}

func newPoolHandOverCommand() *cobra.Command {
	var to string
	var off []string
	var yes bool
	var cluster *clusterFlags
	cmd := &cobra.Command{
		Use:   "hand-over DIR VOLUME",
		Short: "Give a volume to another cluster",
		Long: `Make another cluster the owner of a volume. Only the owner can attach, grow or
delete it. It is refused while a node holds the volume, unless --off attests that
this node is switched off. If it is not, two nodes may write and destroy the data.

Annotating the new cluster's PersistentVolume with belay.dev/take-over=true does
the same, without --off. Both refuse if a PersistentVolume there would have the
volume deleted; with --to, no cluster is asked.`,
		Example: `  # To the cluster of a context
  belay pool hand-over /mnt/shared/belay pvc-0c6e41d2 --context new

  # The old cluster is gone, and its node n1 never released the volume
  belay pool hand-over /mnt/shared/belay pvc-0c6e41d2 --context new --off n1`,
		Args: func(cmd *cobra.Command, args []string) error {
			if cmd.Flags().Changed("to") {
				var id pool.UUID
				if id.UnmarshalText([]byte(to)) != nil {
					return errors.New("--to must be the UID of a cluster's namespace kube-system")
				}
				// A cluster knows itself only in this spelling.
				to = id.String()
			}
			return cobra.ExactArgs(2)(cmd, args)
		},
		RunE: func(cmd *cobra.Command, args []string) error {
			v, err := openVolume(args[0], args[1])
			if err != nil {
				return err
			}
			owner := volume.Cluster(to)
			var client kubernetes.Interface
			if owner == "" {
				if client, _, err = clientOf(cluster); err != nil {
					return err
				}
				if owner, err = driver.ClusterOf(cmd.Context(), client); err != nil {
					return err
				}
			}
			question := fmt.Sprintf("Give %s to the cluster %s?", v.Handle.Name, owner)
			if len(off) > 0 {
				question = fmt.Sprintf("If %s is not switched off, the data may be destroyed. %s", report.Enumerate(off), question)
			}
			if err := consent(cmd, yes, question); err != nil {
				return err
			}
			var from volume.Cluster
			if client != nil {
				from, err = driver.TakeOver(cmd.Context(), client, v, owner, off)
			} else {
				from, err = v.HandOver(cmd.Context(), owner, off)
			}
			switch {
			case err != nil:
				return err
			case from == owner && len(off) > 0:
				fmt.Fprintf(cmd.OutOrStdout(), "%s stays with the cluster %s, and counts as released by %s.\n", v.Handle.Name, owner, report.Enumerate(off))
			case from == owner:
				fmt.Fprintf(cmd.OutOrStdout(), "%s belongs to the cluster %s already.\n", v.Handle.Name, owner)
			default:
				fmt.Fprintf(cmd.OutOrStdout(), "%s now belongs to the cluster %s, and no longer to %s.\n", v.Handle.Name, owner, report.Printable(string(from)))
			}
			return nil
		},
	}
	cmd.Flags().StringVar(&to, "to", "", "the `UID` of the new owner's namespace kube-system (default that of the kubeconfig's cluster)")
	cmd.Flags().StringArrayVar(&off, "off", nil, "attest that the old owner's `NODE` is switched off; may be repeated")
	cmd.Flags().BoolVarP(&yes, "yes", "y", false, "do not ask")
	cluster = addClusterFlags(cmd.Flags(), "namespace")
	return cmd
}
