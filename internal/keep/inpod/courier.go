package inpod

import (
	"fmt"
	"path/filepath"
	"time"

	"github.com/belay-storage/belay/internal/linux/link"
)

// Deliver passes a Secret to the holder. While the mount works, that takes only the keys that it lacks.
func Deliver(holderDir string, secret Secret) error {
	conn, err := link.Dial[order, bulletin](filepath.Join(holderDir, holderSocket))
	if err == nil {
		defer conn.Close()
		conn.SetDeadline(time.Now().Add(sendPatience))
		err = conn.Send(bulletin{Version: protocolVersion, Delivery: true, Secret: secret})
	}
	if err == nil {
		_, _, err = conn.Receive()
	}
	if err != nil {
		return fmt.Errorf("the node plugin is away, or is not staging this volume: %w", err)
	}
	return nil
}
