package check

import (
	"path/filepath"
	"slices"
	"strings"
	"unicode"

	"github.com/belay-storage/belay/internal/manifest"
)

// Traced adds to each finding what its line does not show: the overlay that rendered it, or a repeated key that may be
// its cause. Of findings that several overlays share, it keeps one.
func Traced(findings []Finding) []Finding {
	type same struct {
		rule     *Rule
		object   manifest.Ref
		at       manifest.Position
		message  string
		silenced bool
	}
	seen := map[same]bool{}
	var traced []Finding
	for _, f := range findings {
		if origin := f.Object.Origin; origin != "" {
			key := same{f.Rule, f.Object.Ref, f.Position, f.Message, f.silenced()}
			if seen[key] {
				continue
			}
			seen[key] = true
			if below, err := filepath.Rel(filepath.Dir(origin), f.Position.File); err != nil || !filepath.IsLocal(below) {
				f.Message += " This is as " + origin + " renders it."
			}
		}
		if repeats := f.Object.Repeats(); len(repeats) > 0 && f.Rule != repeatedKey {
			f.Message += " " + describeRepeat(repeats[0])
		}
		traced = append(traced, f)
	}
	return traced
}

// Brought returns those of a state's findings that an earlier state did not have, and counts the others.
// A finding stays the same if its file moves, or a number in it changes.
func Brought(earlier, now []Finding) (brought []Finding, older int) {
	type same struct {
		rule     *Rule
		severity Severity
		object   manifest.Ref
		words    string
		home     string
	}
	keyOf := func(f Finding, inPlace bool) same {
		// A message may name the file of another object.
		words := slices.DeleteFunc(strings.Fields(f.Message), func(word string) bool { return strings.Contains(word, ".yaml") || strings.Contains(word, ".yml") })
		key := same{f.Rule, f.Severity, f.Object.Ref, strings.Join(strings.FieldsFunc(strings.Join(words, " "), unicode.IsDigit), ""), ""}
		if inPlace {
			key.home = f.Object.Home()
		}
		return key
	}
	earlier, brought = slices.DeleteFunc(slices.Clone(earlier), Finding.silenced), slices.Clone(now)
	// Those that stayed in place are paired first, so that of two alike it is the new one that is shown.
	for _, inPlace := range []bool{true, false} {
		unpaired, paired := map[same]int{}, map[same]int{}
		for _, f := range earlier {
			unpaired[keyOf(f, inPlace)]++
		}
		take := func(f Finding, from map[same]int) bool {
			key := keyOf(f, inPlace)
			from[key]--
			return from[key] >= 0
		}
		brought = slices.DeleteFunc(brought, func(f Finding) bool {
			isOld := !f.silenced() && take(f, unpaired)
			if isOld {
				paired[keyOf(f, inPlace)]++
			}
			return isOld
		})
		earlier = slices.DeleteFunc(earlier, func(f Finding) bool { return take(f, paired) })
	}
	return brought, len(now) - len(brought)
}
