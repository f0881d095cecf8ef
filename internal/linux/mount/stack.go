package mount

import (
	"slices"

	"github.com/moby/sys/mountinfo"
)

// Stacks returns the mounts that each path leads to: the visible one, and then those that it lies on.
// A mount that is hidden by one on a folder above it is in no stack. all must be a whole table.
//
// Neither IDs nor the table's order tell which mount is on top: IDs are given out again, and a
// mount can be moved, or put beneath another. So this follows each path as the kernel does.
func Stacks(all []*mountinfo.Info) map[string][]*mountinfo.Info {
	tree := newMountTree(all)
	stacks := make(map[string][]*mountinfo.Info, len(all))
	for _, info := range all {
		if _, done := stacks[info.Mountpoint]; done {
			continue
		}
		if stack := tree.follow(info.Mountpoint); len(stack) > 0 {
			slices.Reverse(stack)
			stacks[info.Mountpoint] = stack
		}
	}
	return stacks
}

// place is a path on the mount with the ID parent.
type place struct {
	parent int
	path   string
}

// unlisted stands for a parent that the table lacks, such as one outside the process's root.
const unlisted = -1

// mountTree has what is mounted directly on each place.
type mountTree map[place]*mountinfo.Info

func newMountTree(all []*mountinfo.Info) mountTree {
	listed := make(map[int]bool, len(all))
	for _, info := range all {
		listed[info.ID] = true
	}
	tree := make(mountTree, len(all))
	for _, info := range all {
		parent := info.Parent
		if !listed[parent] || parent == info.ID {
			parent = unlisted
		}
		tree[place{parent, info.Mountpoint}] = info
	}
	return tree
}

// follow walks down a path, and returns the mounts at its end, the lowest first.
func (t mountTree) follow(path string) (stack []*mountinfo.Info) {
	current := unlisted
	// A walk begins at the process's root, and never enters what was mounted on that afterwards.
	if root := t[place{unlisted, "/"}]; root != nil {
		current, stack = root.ID, []*mountinfo.Info{root}
	}
	for end := 2; end <= len(path); end++ {
		if end < len(path) && path[end] != '/' {
			continue
		}
		next := t[place{current, path[:end]}]
		if next == nil {
			next = t[place{unlisted, path[:end]}]
		}
		// A table that changed while it was read can have an ID twice, and so a circle.
		for stack = nil; next != nil && len(stack) < len(t); next = t[place{current, path[:end]}] {
			current, stack = next.ID, append(stack, next)
		}
	}
	return stack
}
