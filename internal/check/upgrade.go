package check

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
)

// upgradeFacts is an entry about which of a product's versions can open the data that another wrote.
type upgradeFacts struct {
	// Products are those of the images whose data is alike.
	Products []string
	// Since is the first version that the entry is about. Newest is one that `latest` has reached.
	Since, Newest version
	// The format of the data changes with Every such release, and with those in Formats. No version opens a later format.
	Every   releaseKind
	Formats []version
	// Opens says which earlier formats a version opens.
	Opens reach
	// Needs are further limits on that.
	Needs []oldestData
	// Automatic matches the image or the setup of a container that converts the data as it starts.
	Automatic []*regexp.Regexp
	// Converts are the variables, with their values, that have it do so, where these are often set from a ConfigMap.
	Converts map[string]*regexp.Regexp
	// How is the advice for getting the data to a later version.
	How string
}

// releaseKind is empty if no kind of release always changes the format.
type releaseKind string

const (
	majorRelease releaseKind = "major"
	minorRelease releaseKind = "minor"
)

// reach is empty if a version opens every earlier format.
type reach string

const (
	ownFormat     reach = "own"
	previousMajor reach = "previous"
)

// oldestData says that versions from To on open only the data of From or later.
type oldestData struct{ To, From version }

func (u *upgradeFacts) validate() error {
	switch {
	case len(u.Products) == 0:
		return errors.New("it has no products")
	case !slices.Contains([]releaseKind{"", majorRelease, minorRelease}, u.Every):
		return fmt.Errorf("every is %q; want major or minor", u.Every)
	case !slices.Contains([]reach{"", ownFormat, previousMajor}, u.Opens):
		return fmt.Errorf("opens is %q; want own or previous", u.Opens)
	case slices.ContainsFunc(u.Needs, func(n oldestData) bool { return n.To == nil || n.From == nil }):
		return errors.New("each of needs has to and from")
	case slices.Contains(slices.AppendSeq(slices.Clone(u.Automatic), maps.Values(u.Converts)), nil):
		return errors.New("a regular expression is missing")
	}
	return nil
}

// upgradesOf returns nil if nothing is known of the product's versions.
func (k *Knowledge) upgradesOf(product string) *upgradeFacts {
	if i := slices.IndexFunc(k.upgrades, func(u upgradeFacts) bool { return slices.Contains(u.Products, product) }); i >= 0 {
		return &k.upgrades[i]
	}
	return nil
}

// refuses reports whether version next cannot open what version old wrote. Neither is empty.
// A short old version may be any that starts so, and is given the benefit of the doubt.
func (u *upgradeFacts) refuses(old, next version) bool {
	if !old.atLeast(u.Since) || !next.atLeast(u.Since) {
		return false
	}
	switch old.compare(next) {
	case 0:
		return false
	case 1:
		return u.formatChanges(next, old)
	}
	return u.Opens == ownFormat && u.formatChanges(old, next) || u.Opens == previousMajor && next[0]-old[0] > 1 ||
		slices.ContainsFunc(u.Needs, func(n oldestData) bool { return next.atLeast(n.To) && !old.atLeast(n.From) })
}

func (u *upgradeFacts) formatChanges(earlier, later version) bool {
	numbers := map[releaseKind]int{majorRelease: 1, minorRelease: 2}[u.Every]
	return earlier[:min(numbers, len(earlier))].compare(later) != 0 ||
		slices.ContainsFunc(u.Formats, func(format version) bool { return !earlier.atLeast(format) && later.atLeast(format) })
}

// plausible reports whether a tag's number could be a version of the product, and not a date or a build's own count.
func (u *upgradeFacts) plausible(v version) bool {
	const releasesAhead = 3
	return u.Newest != nil && v[0] <= u.Newest[0]+releasesAhead
}
