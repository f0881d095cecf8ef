//go:build !nodriver

package cli

import "errors"

// withStatus gives an error an exit status, unless it has one.
func withStatus(status int, err error) error {
	if _, chosen := errors.AsType[*exitError](err); err == nil || chosen {
		return err
	}
	return &exitError{status: status, cause: err}
}
