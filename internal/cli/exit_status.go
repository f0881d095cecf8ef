//go:build !nodriver

package cli

import "errors"

// exitUnjudged is the status of a check or of drills that could not be finished. 1 stands for what they found.
const exitUnjudged = 2

// unjudged gives an error that status, unless it has one.
func unjudged(err error) error {
	if _, chosen := errors.AsType[*exitError](err); err == nil || chosen {
		return err
	}
	return &exitError{status: exitUnjudged, cause: err}
}
