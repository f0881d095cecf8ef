//go:build !nodriver

package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/spf13/pflag"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/belay-storage/belay/internal/kube"
)

// clusterFlags are kubectl's ways to name a cluster, for the commands that a person runs.
type clusterFlags struct {
	rules     *clientcmd.ClientConfigLoadingRules
	overrides clientcmd.ConfigOverrides
}

// addClusterFlags adds --kubeconfig, --context, --namespace and the rest, but for those named in taken,
// which mean something else to the command.
func addClusterFlags(flags *pflag.FlagSet, taken ...string) *clusterFlags {
	f := &clusterFlags{rules: clientcmd.NewDefaultClientConfigLoadingRules()}
	all := pflag.NewFlagSet("", pflag.ContinueOnError)
	all.StringVar(&f.rules.ExplicitPath, clientcmd.RecommendedConfigPathFlag, "", "reach the cluster by this `FILE` (default as kubectl)")
	names := clientcmd.RecommendedConfigOverrideFlags("")
	names.ClusterOverrideFlags.APIServer.ShortName = "s"
	clientcmd.BindOverrideFlags(&f.overrides, all, names)
	all.VisitAll(func(flag *pflag.Flag) {
		if slices.Contains(taken, flag.Name) {
			return
		}
		// The rarer ones work, and would bury the command's own in its help.
		flag.Hidden = !slices.Contains([]string{clientcmd.RecommendedConfigPathFlag, clientcmd.FlagContext, clientcmd.FlagNamespace}, flag.Name)
		flags.AddFlag(flag)
	})
	return f
}

// target is the cluster that the flags and the kubeconfig name.
type target struct {
	config *rest.Config
	// context is empty in a pod that uses its service account.
	context string
	// namespace is the flag's if namespaceGiven, and otherwise the context's.
	namespace      string
	namespaceGiven bool
}

func (f *clusterFlags) target() (target, error) {
	loader := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(f.rules, &f.overrides)
	config, err := loader.ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		return target{}, errors.New("no cluster is configured: set KUBECONFIG, or give --kubeconfig")
	} else if err != nil {
		return target{}, fmt.Errorf("read the kubeconfig: %w", err)
	}
	raw, rawErr := loader.RawConfig()
	namespace, given, err := loader.Namespace()
	if err := errors.Join(rawErr, err); err != nil {
		return target{}, fmt.Errorf("read the kubeconfig: %w", err)
	}
	return target{
		config: kube.Live(config), context: cmp.Or(f.overrides.CurrentContext, raw.CurrentContext),
		namespace: namespace, namespaceGiven: given,
	}, nil
}

func clientOf(flags *clusterFlags) (kubernetes.Interface, target, error) {
	cluster, err := flags.target()
	if err != nil {
		return nil, target{}, err
	}
	client, err := kubernetes.NewForConfig(cluster.config)
	if err != nil {
		return nil, target{}, fmt.Errorf("connect to the cluster: %w", err)
	}
	return client, cluster, nil
}

// forPerson keeps a request from waiting for ever, and shows the server's warnings as kubectl does.
func forPerson(config *rest.Config, stderr io.Writer) *rest.Config {
	config = rest.CopyConfig(config)
	config.Timeout = cmp.Or(config.Timeout, time.Minute)
	config.WarningHandler = rest.NewWarningWriter(stderr, rest.WarningWriterOptions{Deduplicate: true})
	return config
}
