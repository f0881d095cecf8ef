//go:build !amd64 && !arm64

package proc

import "errors"

func (tracee) swapCall(_, _, _ uint64) (putBack func() error, err error) {
	return nil, errors.ErrUnsupported
}
