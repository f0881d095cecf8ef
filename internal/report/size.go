package report

import (
	"fmt"
	"strings"
)

// Size writes a size for a person, in Kubernetes' binary units.
func Size(size int64) string {
	value, unit := float64(size), ""
	for _, next := range []string{"Ki", "Mi", "Gi", "Ti", "Pi", "Ei"} {
		if value >= 1024 {
			value, unit = value/1024, next
		}
	}
	return strings.TrimSuffix(fmt.Sprintf("%.1f", value), ".0") + unit
}
