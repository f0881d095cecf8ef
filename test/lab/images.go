package lab

import "context"

// Import gives image archives to every node.
func (c *Cluster) Import(ctx context.Context, archives ...string) error {
	return c.scripts.do(ctx, append([]string{"import"}, archives...)...)
}
