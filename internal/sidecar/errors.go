package sidecar

import (
	"errors"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// errRefused is in the error of a call that the driver turned down until something else has changed.
var errRefused = errors.New("refused")

// callError leaves out gRPC's wrapping, because people read the error in an Event.
type callError struct{ answer *status.Status }

func (e callError) Error() string { return e.answer.Message() }

func (e callError) Is(target error) bool {
	return target == errRefused && e.answer.Code() == codes.FailedPrecondition
}

func plain(err error) error { return callError{status.Convert(err)} }
