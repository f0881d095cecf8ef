package pool

import (
	"context"
	"errors"

	"github.com/belay-storage/belay/internal/linux/idmap"
	"github.com/belay-storage/belay/internal/volume"
)

// Group says whom a volume's files are open to, so that fsGroup need not look at them.
// At the last walk all were opened to GID. Those made since have that group, and belong to Users.
type Group struct {
	GID   uint32 `json:"gid"`
	Users Users  `json:"users,omitzero"`
	// Mixed says that others than Users may have made files too.
	Mixed bool `json:"mixed,omitempty"`
	// Alias is the last user who was shown another's files as their own, and wrote as that other.
	Alias idmap.Swap `json:"alias,omitzero"`
	// Walking is set from before a walk until it is complete, so that one which was cut short is repeated.
	Walking bool `json:"walking,omitempty"`
	// Walks counts those that were complete, and found files.
	Walks int `json:"walks,omitempty"`
}

// Users are those whom a pod's containers run as.
type Users struct {
	// UID is the only user besides root, or zero.
	UID uint32 `json:"uid,omitempty"`
	// Root says that a container is not bound by permissions.
	Root bool `json:"root,omitempty"`
	// Others is a digest of the users that UID cannot stand for: several, or those that images choose.
	Others string `json:"others,omitempty"`
}

// ErrGroupChanged means that another node was first.
var ErrGroupChanged = errors.New("another node has changed the volume's group")

// ReplaceGroup records the group, for a node that has the volume staged, if the record is still old, which is nil for none.
func (v *Volume) ReplaceGroup(ctx context.Context, grant volume.Grant, old *Group, group Group) error {
	expected := func(now *Group) bool { return now == old || now != nil && old != nil && *now == *old }
	_, err := v.change(ctx, func(r *Record) error {
		switch holder, err := r.granted(grant); {
		case err != nil:
			return err
		case holder.State != Staged:
			return volume.Errorf(volume.Refused, "the volume is not staged on %s", grant.Node)
		case !expected(r.Group):
			return ErrGroupChanged
		}
		r.Action, r.Node, r.Group = ActionGrouped, grant.Node, &group
		return nil
	})
	return err
}
