package plaindriver

import (
	"cmp"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// The keys of a volume's context. The flag --set KEY=VALUE gives one a default. Two more habits are the
// whole plugin's, and so are flags: --no-stage and --unmount-on-term.
//
// Every volume has these habits. The driver checks a mount both by stat and in the mount table. It binds
// with the mount program. After an unmount, it finds the daemon by the mount point in its command
// line, and waits for it to end.
const (
	// KeyCommand is the daemon's command line, for sh -c. It gets $MOUNTPOINT, $VOLUME, $CACHE and the
	// call's secrets as variables. Without it, the volume is a tmpfs.
	KeyCommand = "command"
	// KeyForeground, if "true", says that the daemon stays the plugin's child. Otherwise the command must
	// return, and leave the daemon in the background.
	KeyForeground = "foreground"
	// KeyPlace says when and where the daemon mounts. It is a [Place].
	KeyPlace = "place"
	// KeySubpath is a folder in the volume, which Publish makes and binds in place of the whole.
	KeySubpath = "subpath"
	// KeyRemember, if "true", has a repeated Stage succeed from memory, with no look at the mount, as in seaweedfs-csi.
	KeyRemember = "remember"
	// KeyUnmountFirst, if "true", has each mount begin with an unmount of the same path, as in seaweedfs-csi.
	KeyUnmountFirst = "unmountFirst"
	// KeyCache is a folder that is deleted when the daemon has ended. $VOLUME in it is the volume's ID.
	KeyCache = "cache"
)

// Place is a value of [KeyPlace].
type Place string

const (
	// AtStage is the default. It mounts on the staging path and binds from there at Publish, as k8s-csi-s3 does.
	AtStage Place = "stage"
	// InSubfolder mounts on a folder in the staging path, as ceph-csi does.
	InSubfolder Place = "subfolder"
	// InPrivate mounts at Stage in the plugin's --private-dir, and leaves the staging path empty.
	InPrivate Place = "private"
	// AtPublish starts a daemon for each target path, and answers before it has mounted, as csi-rclone does.
	AtPublish Place = "publish"
)

// habits is a volume's context, parsed.
type habits struct {
	command, subpath, cache            string
	place                              Place
	foreground, remember, unmountFirst bool
}

func (o options) habitsOf(volume string, volumeContext map[string]string) (habits, error) {
	keys := maps.Clone(o.defaults)
	maps.Copy(keys, volumeContext)
	h := habits{
		command:      keys[KeyCommand],
		subpath:      keys[KeySubpath],
		cache:        os.Expand(keys[KeyCache], func(name string) string { return map[string]string{"VOLUME": volume}[name] }),
		place:        cmp.Or(Place(keys[KeyPlace]), AtStage),
		foreground:   keys[KeyForeground] == "true",
		remember:     keys[KeyRemember] == "true",
		unmountFirst: keys[KeyUnmountFirst] == "true",
	}
	switch {
	case !slices.Contains([]Place{AtStage, InSubfolder, InPrivate, AtPublish}, h.place):
		return h, status.Errorf(codes.InvalidArgument, "there is no place %q", h.place)
	case h.subpath != "" && !filepath.IsLocal(h.subpath):
		return h, status.Errorf(codes.InvalidArgument, "the subpath %q is outside the volume", h.subpath)
	case o.noStage:
		h.place = AtPublish
	}
	return h, nil
}
