package check

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// imageFacts is an entry about the images of one product that keep their data in the same way.
type imageFacts struct {
	// Product may be "{name}", for the last part of the image's name.
	Product string
	Names   []glob
	// Tags limits the entry to some tags.
	Tags *glob
	// Version finds the product's version in NAME:TAG, if the tag does not start with it. Its groups are the numbers.
	Version *regexp.Regexp
	// Since and Before bound the versions.
	Since, Before version
	// Main is the folder that matters most, and Also are the others that must last.
	Main dataFolder `yaml:",inline"`
	Also []dataFolder
	// Workdir and Home are where a relative path and one with ~ start.
	Workdir, Home string
	Volumes       []string
	// Programs start the server, with one of Subcommands if there are any. An empty subcommand stands for none.
	Programs, Subcommands []string
	// Config are the paths of files that can move the data with one of Settings.
	Config, Settings []string
	// Optional products are often run with no wish to keep their data, unless Durable matches.
	Optional           bool
	Durable, Stateless []*regexp.Regexp
	// Note is said first in the fix for a volume in the wrong place.
	Note string
	// application is true for what is not a database. It often has volumes for other files, and its replicas may share one.
	application bool
}

// dataFolder is a place where a product keeps something that must outlive its pod.
type dataFolder struct {
	// Holds names the contents in a sentence.
	Holds string
	// Data is the folder unless Flags, Operand, Env, Accepts or a variant name another, in that order.
	Data    string
	Flags   []string
	Operand bool
	// Env are variables. NAME/DIR means that the folder is DIR in the one that the variable names.
	Env []string
	// Accepts are folders that the product takes in place of Data if something is mounted there.
	Accepts  []string
	Variants []variant
	// Formerly is where earlier versions had their volume.
	Formerly string
	// External are the variables, with their values, that put the contents elsewhere, such as in a database server.
	External map[string]*regexp.Regexp
}

type variant struct {
	When *regexp.Regexp
	Data string
}

func (f *imageFacts) validate() error {
	if len(f.Names) == 0 {
		return errors.New("it has no names")
	}
	patterns := slices.Concat(f.Durable, f.Stateless)
	for _, folder := range append([]dataFolder{f.Main}, f.Also...) {
		if folder.Data == "" && len(folder.Flags)+len(folder.Env) == 0 && !folder.Operand {
			return errors.New("it needs data, env, flags or operand, to say where the data is")
		}
		if strings.HasPrefix(folder.Data, "~") && f.Home == "" {
			return errors.New("a folder that starts with ~ needs home")
		}
		patterns = slices.AppendSeq(patterns, maps.Values(folder.External))
		for _, v := range folder.Variants {
			patterns = append(patterns, v.When)
		}
	}
	if slices.Contains(patterns, nil) {
		return errors.New("a regular expression is missing")
	}
	if f.Product == "" {
		f.Product = f.Names[0].text
	}
	return nil
}

// version is the numbers of a release. It is empty if they are not known.
type version []int

func (v *version) UnmarshalText(text []byte) error {
	*v = nil
	for part := range strings.SplitSeq(string(text), ".") {
		if number, err := strconv.Atoi(part); err == nil {
			*v = append(*v, number)
		} else if len(text) > 0 {
			return fmt.Errorf("%q is not a version such as 8 or 8.4", text)
		}
	}
	return nil
}

func (v version) String() string {
	parts := make([]string, len(v))
	for i, number := range v {
		parts[i] = strconv.Itoa(number)
	}
	return strings.Join(parts, ".")
}

// findVersion joins the groups of a pattern's match. It returns nil if they are no version.
func findVersion(pattern *regexp.Regexp, text string) version {
	found := pattern.FindStringSubmatch(text)
	if found == nil {
		return nil
	}
	var v version
	if v.UnmarshalText([]byte(strings.Join(slices.DeleteFunc(found[1:], func(group string) bool { return group == "" }), "."))) != nil {
		return nil
	}
	return v
}

var (
	// In the tag of a PostgreSQL extension, the server's version follows "pg".
	postgresTag = regexp.MustCompile(`(?:^|-)pg(9\.\d|\d+)`)
	numberedTag = regexp.MustCompile(`^v?(\d+(?:\.\d+)*)`)
	// A tag that names only a base system follows the newest release.
	floatingTag = regexp.MustCompile(`^(latest|alpine[\d.]*|bookworm|trixie)?$`)
)

// imageName is an image reference without its registry.
type imageName struct {
	repository, tag string
	version         version
	// floating is true if the reference means whatever is newest.
	floating bool
}

func parseImage(reference string) imageName {
	name, _, pinned := strings.Cut(reference, "@")
	if host, rest, found := strings.Cut(name, "/"); found && (strings.ContainsAny(host, ".:") || host == "localhost") {
		name = rest
	}
	name, tag, _ := strings.Cut(name, ":")
	image := imageName{repository: name, tag: tag, floating: !pinned && floatingTag.MatchString(tag), version: findVersion(postgresTag, tag)}
	if image.version == nil {
		image.version = findVersion(numberedTag, tag)
	}
	return image
}

// versionIn returns the version of the entry's product that an image has, or nil.
func (f *imageFacts) versionIn(image imageName) version {
	if f.Version != nil {
		return findVersion(f.Version, image.repository+":"+image.tag)
	}
	return image.version
}

// imageMatch is the entries that an image may be.
type imageMatch struct {
	imageName
	entries []*imageFacts
	// derived is true for another publisher's image with an official image's name. Its paths are not known.
	derived bool
}

func (k *Knowledge) image(reference string) imageMatch {
	m := imageMatch{imageName: parseImage(reference)}
	// A mirror puts its own folders in front of a name.
	for name := m.repository; ; {
		if m.entries = k.imageEntries(name, m.imageName); m.entries != nil {
			return m
		}
		folder, rest, found := strings.Cut(name, "/")
		if !found {
			return m
		}
		name, m.derived = rest, !strings.Contains(rest, "/") && folder != "library"
	}
}

// imageEntries returns the first entry that fits. If the reference does not tell the version or the tag, it returns each that may.
func (k *Knowledge) imageEntries(name string, image imageName) []*imageFacts {
	var entries []*imageFacts
	for i := range k.images {
		f := &k.images[i]
		if !slices.ContainsFunc(f.Names, func(g glob) bool { return g.matches(name) }) {
			continue
		}
		switch v := f.versionIn(image); {
		case f.Tags != nil && image.tag == "" && !image.floating:
			entries = append(entries, f)
		case f.Tags != nil && !f.Tags.matches(image.tag):
		case v == nil && (f.Since != nil || f.Before != nil):
			entries = append(entries, f)
		case v.atLeast(f.Since) && (f.Before == nil || !v.atLeast(f.Before)):
			return append(entries, f)
		}
	}
	return entries
}

// compare orders two versions by the numbers that both have.
func (v version) compare(other version) int {
	n := min(len(v), len(other))
	return slices.Compare(v[:n], other[:n])
}

// atLeast takes a short version for the newest that starts so, as a tag does.
func (v version) atLeast(bound version) bool { return v.compare(bound) >= 0 }
