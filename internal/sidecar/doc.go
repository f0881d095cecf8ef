// Package sidecar does for Belay what other drivers run sidecar containers for: it provisions,
// attaches, and registers a node with kubelet. It knows the driver only through CSI's calls.
//
// Whatever it is about to ask of the driver is first written to the API server, as a finalizer,
// so that a crash leaves work to repeat and never a volume or an attachment that nobody knows of.
// Nothing is deleted or detached on the word of a cache.
package sidecar
