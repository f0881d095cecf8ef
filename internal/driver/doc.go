// Package driver is Belay's CSI services: Identity, Controller and Node.
//
// The services return errors with a volume.Class, and the server turns those into gRPC codes in
// one place. Kubernetes takes most codes to mean that nothing was done and nothing needs undoing,
// so an error without a class, and a panic, become Unavailable, after which it repeats or undoes the call.
package driver
