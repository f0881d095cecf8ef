package helm

import (
	"encoding/base64"
	"path"
	"slices"
	"strings"

	"github.com/gobwas/glob"
	"helm.sh/helm/v3/pkg/chart"
	"k8s.io/client-go/kubernetes/scheme"
)

// The names of the fields and methods here are those that templates use.

// files is a template's .Files.
type files map[string][]byte

func newFiles(list []*chart.File) files {
	all := files{}
	for _, file := range list {
		all[file.Name] = file.Data
	}
	return all
}

func (f files) Get(name string) string      { return string(f[name]) }
func (f files) GetBytes(name string) []byte { return f[name] }
func (f files) AsConfig() string {
	return f.byBaseName(func(data []byte) string { return string(data) })
}
func (f files) AsSecrets() string { return f.byBaseName(base64.StdEncoding.EncodeToString) }

func (f files) Lines(name string) []string {
	if len(f[name]) == 0 {
		return nil
	}
	return strings.Split(strings.TrimSuffix(f.Get(name), "\n"), "\n")
}

func (f files) Glob(pattern string) (files, error) {
	matcher, err := glob.Compile(pattern, '/')
	if err != nil {
		return nil, err
	}
	matching := files{}
	for name, data := range f {
		if matcher.Match(name) {
			matching[name] = data
		}
	}
	return matching, nil
}

func (f files) byBaseName(encode func([]byte) string) string {
	table := map[string]string{}
	for name, data := range f {
		table[path.Base(name)] = encode(data)
	}
	return toYAML(table)
}

// capabilities is a template's .Capabilities: a cluster of the version that Belay is built for, with no add-ons.
type capabilities struct {
	KubeVersion kubeVersion
	APIVersions apiVersions
	HelmVersion struct{ Version, GitCommit, GitTreeState, GoVersion string }
}

type kubeVersion struct{ Version, GitVersion, Major, Minor string }

func (v kubeVersion) String() string { return v.Version }

type apiVersions []string

func (a apiVersions) Has(version string) bool { return slices.Contains(a, version) }

func newCapabilities() *capabilities {
	c := &capabilities{KubeVersion: kubeVersion{"v1.37.0", "v1.37.0", "1", "37"}, APIVersions: apiVersions{"apiextensions.k8s.io/v1"}}
	c.HelmVersion.Version = "v3.22.2"
	for _, version := range scheme.Scheme.PrioritizedVersionsAllGroups() {
		c.APIVersions = append(c.APIVersions, version.String())
	}
	return c
}
