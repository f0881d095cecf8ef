package fstab

import (
	"errors"
	"fmt"
	"strings"
)

// Options are a line's options, by whom they are for.
type Options struct {
	// Daemon has the daemon's, each as it was written.
	Daemon []string
	// Belay has those of the form belay.NAME or belay.NAME=VALUE.
	Belay []Flag
	// Recorded has those that libmount must remember, for systemd to unmount before the network goes.
	Recorded []string
}

// Flag is a flag of `belay mount`.
type Flag struct {
	Name, Value string
	HasValue    bool
}

// ParseOptions reads a list that commas divide. Its errors show no value, which may be a secret.
func ParseOptions(list string) (Options, error) {
	words, err := split(list)
	if err != nil {
		return Options{}, err
	}
	var options Options
	for _, word := range words {
		name, value, hasValue := strings.Cut(word, "=")
		flag, isFlag := strings.CutPrefix(name, Type+".")
		switch {
		case isFlag:
			options.Belay = append(options.Belay, Flag{Name: flag, Value: unquote(value), HasValue: hasValue})
		case word == "_netdev":
			options.Recorded = []string{word}
		case name == "remount":
			return Options{}, errors.New("a kept mount cannot be remounted: `belay upgrade` changes its daemon's options, and the others need a new mount")
		case name == "setuid", name == "drop_privileges":
			return Options{}, fmt.Errorf("the option %s is not supported, and without it the daemon would run as root: "+
				"run `belay mount` as the other user, in a service for example", name)
		case !isForMount(name, hasValue):
			options.Daemon = append(options.Daemon, word)
		}
	}
	return options, nil
}

// isForMount says that mount(8) or systemd has acted on an option, and a daemon would refuse it.
func isForMount(name string, hasValue bool) bool {
	switch name {
	case "defaults", "auto", "noauto", "nofail", "user", "nouser", "users", "nousers", "owner", "noowner", "group", "nogroup":
		// With a value it may be the daemon's, as user=NAME is ssh's. mount(8) adds none for root.
		return !hasValue
	case "comment", "helper", "uhelper":
		return true
	}
	return strings.HasPrefix(name, "x-") || strings.HasPrefix(name, "X-")
}

// split divides at each comma that is neither between double quotes, as libmount has
// it, nor after a backslash, as libfuse has it. It drops empty words.
func split(list string) (words []string, err error) {
	start, quoted := 0, false
	for at := 0; at < len(list); at++ {
		switch c := list[at]; {
		case c == '\\':
			if at++; at == len(list) {
				return nil, errors.New("the options end in a backslash")
			}
		case c == '"':
			quoted = !quoted
		case c == ',' && !quoted:
			if at > start {
				words = append(words, list[start:at])
			}
			start = at + 1
		}
	}
	if quoted {
		return nil, errors.New("the options have a quote that is not closed")
	}
	if start < len(list) {
		words = append(words, list[start:])
	}
	return words, nil
}

// unquote takes out the quotes and backslashes that split has heeded.
func unquote(value string) string {
	var plain []byte
	for at := 0; at < len(value); at++ {
		if value[at] == '\\' && at+1 < len(value) {
			at++
		} else if value[at] == '"' {
			continue
		}
		plain = append(plain, value[at])
	}
	return string(plain)
}
