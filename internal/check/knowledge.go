package check

import (
	"bytes"
	_ "embed"
	"errors"
	"fmt"
	"io"
	"maps"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
	corev1 "k8s.io/api/core/v1"

	"github.com/belay-storage/belay/internal/check/operator"
)

var (
	//go:embed knowledge/drivers.yaml
	builtinDrivers []byte
	//go:embed knowledge/images.yaml
	builtinImages []byte
	//go:embed knowledge/operators.yaml
	builtinOperators []byte
	//go:embed knowledge/applications.yaml
	builtinApplications []byte
	//go:embed knowledge/upgrades.yaml
	builtinUpgrades []byte
)

// knowledgeVersion is the version of the knowledge files' format.
const knowledgeVersion = 1

// Knowledge is what is known about drivers, images and operators. The first entry that matches wins.
type Knowledge struct {
	drivers   []DriverFacts
	images    []imageFacts
	operators []operator.Facts
	upgrades  []upgradeFacts
}

// BuiltinKnowledge returns the knowledge that ships with Belay.
func BuiltinKnowledge() *Knowledge {
	k := &Knowledge{}
	for _, file := range builtinFiles() {
		_ = k.Extend(file) // A test holds the files valid.
	}
	return k
}

func builtinFiles() [][]byte {
	return [][]byte{builtinDrivers, builtinApplications, builtinImages, builtinUpgrades, builtinOperators}
}

// Extend adds the entries of a knowledge file, ahead of those that k has.
func (k *Knowledge) Extend(data []byte) error {
	var head struct{ Version int }
	if err := yaml.Unmarshal(data, &head); err != nil {
		return err
	}
	if head.Version != knowledgeVersion {
		return fmt.Errorf("this Belay reads knowledge files that have `version: %d`", knowledgeVersion)
	}
	var file struct {
		Version      int
		Drivers      []DriverFacts
		Images       []imageFacts
		Operators    []operator.Facts
		Applications []imageFacts
		Upgrades     []upgradeFacts
	}
	decoder := yaml.NewDecoder(bytes.NewReader(data))
	decoder.KnownFields(true)
	if err := decoder.Decode(&file); err != nil {
		return err
	}
	if err := decoder.Decode(new(yaml.Node)); !errors.Is(err, io.EOF) {
		return errors.New("a knowledge file is one YAML document")
	}
	for i := range file.Drivers {
		if err := file.Drivers[i].settle(); err != nil {
			return fmt.Errorf("driver %d: %w", i+1, err)
		}
	}
	for i := range file.Images {
		if err := file.Images[i].validate(); err != nil {
			return fmt.Errorf("image %d: %w", i+1, err)
		}
	}
	for i := range file.Operators {
		if err := file.Operators[i].Validate(); err != nil {
			return fmt.Errorf("operator %d: %w", i+1, err)
		}
	}
	k.operators = append(file.Operators, k.operators...)
	for i := range file.Applications {
		file.Applications[i].application = true
		if err := file.Applications[i].validate(); err != nil {
			return fmt.Errorf("application %d: %w", i+1, err)
		}
	}
	for i := range file.Upgrades {
		if err := file.Upgrades[i].validate(); err != nil {
			return fmt.Errorf("upgrade %d: %w", i+1, err)
		}
	}
	k.drivers = append(file.Drivers, k.drivers...)
	k.images = slices.Concat(file.Images, file.Applications, k.images)
	k.upgrades = append(file.Upgrades, k.upgrades...)
	return nil
}

// Medium is the sort of storage that a driver gives. It is empty if that is not known.
type Medium string

// The media.
const (
	// Block is a block device that more than one node can reach.
	Block Medium = "block"
	// Shared is a filesystem that the kernel mounts on many nodes at once.
	Shared Medium = "shared"
	// Local is storage of one node.
	Local Medium = "local"
	// FUSE is a filesystem that a process serves.
	FUSE Medium = "fuse"
	// Config is keys or settings, and no data.
	Config Medium = "config"
)

// Daemon says where a FUSE driver's daemon runs.
type Daemon string

// The places of a daemon.
const (
	InPlugin  Daemon = "plugin"
	InPod     Daemon = "pod"
	InSidecar Daemon = "sidecar"
	OnHost    Daemon = "host"
	// Kept is a daemon whose mount outlives it.
	Kept Daemon = "kept"
)

// DriverFacts is an entry about CSI drivers, provisioners or in-tree plugins.
type DriverFacts struct {
	Names []glob
	// When limits the entry to volumes with these parameters or attributes. A PersistentVolume's volumeHandle counts as one.
	When   map[string]glob
	Medium Medium
	Daemon Daemon
	// Remounts is true if the driver mounts a severed volume again in place.
	Remounts bool
	// Fenced is true if the storage itself refuses a second node.
	Fenced bool
	// ServesFiles is true for a block driver that serves ReadWriteMany through a file server.
	ServesFiles bool `yaml:"servesFiles"`
	// KeepsOwners is true if kubelet does not walk the volume for an fsGroup.
	KeepsOwners bool `yaml:"keepsOwners"`
	// Severed is true if a restart of the node plugin severs the driver's mounts.
	Severed bool `yaml:"-"`
}

func (d *DriverFacts) settle() error {
	if d.Medium == FUSE && d.Daemon == "" {
		d.Daemon = InPlugin
	}
	d.Severed = d.Daemon == InPlugin
	switch {
	case len(d.Names) == 0:
		return errors.New("it has no names")
	case !slices.Contains([]Medium{Block, Shared, Local, FUSE, Config}, d.Medium):
		return fmt.Errorf("medium is %q; want block, shared, local, fuse or config", d.Medium)
	case d.Medium != FUSE && d.Daemon != "":
		return errors.New("only the medium fuse has a daemon")
	case !slices.Contains([]Daemon{"", InPlugin, InPod, InSidecar, OnHost, Kept}, d.Daemon):
		return fmt.Errorf("daemon is %q; want plugin, pod, sidecar, host or kept", d.Daemon)
	}
	return nil
}

// DriverFor returns what holds for a volume with these parameters or attributes.
func (k *Knowledge) DriverFor(name string, parameters map[string]string) (DriverFacts, bool) {
	facts := firstFitting(k.driverEntries(name), parameters)
	return *facts, facts.Medium != ""
}

// withHandle returns what an entry's When is matched against for a PersistentVolume.
func withHandle(csi *corev1.CSIPersistentVolumeSource) map[string]string {
	all := map[string]string{"volumeHandle": csi.VolumeHandle}
	maps.Copy(all, csi.VolumeAttributes)
	return all
}

func (k *Knowledge) driverEntries(name string) []*DriverFacts {
	var entries []*DriverFacts
	for i := range k.drivers {
		if slices.ContainsFunc(k.drivers[i].Names, func(g glob) bool { return g.matches(name) }) {
			entries = append(entries, &k.drivers[i])
		}
	}
	return entries
}

// firstFitting returns empty facts if no entry fits.
func firstFitting(entries []*DriverFacts, parameters map[string]string) *DriverFacts {
	for _, entry := range entries {
		fits := true
		for key, want := range entry.When {
			value, given := parameters[key]
			fits = fits && given && want.matches(value)
		}
		if fits {
			return entry
		}
	}
	return &DriverFacts{}
}

// glob is a pattern in which * stands for any text, and ? for one character.
type glob struct {
	text string
	// wild is nil if the text has neither.
	wild *regexp.Regexp
}

func (g *glob) UnmarshalYAML(n *yaml.Node) error {
	err := n.Decode(&g.text)
	if err == nil && strings.ContainsAny(g.text, "*?") {
		g.wild, err = regexp.Compile("^" + strings.NewReplacer(`\*`, ".*", `\?`, ".").Replace(regexp.QuoteMeta(g.text)) + "$")
	}
	return err
}

func (g glob) matches(name string) bool {
	if g.wild != nil {
		return g.wild.MatchString(name)
	}
	return g.text == name
}
