package fusemount

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// Options is what a daemon asks of the kernel when it mounts.
type Options struct {
	Source  string `json:"source"`
	Subtype string `json:"subtype,omitempty"`
	// Flags are those of mount(2).
	Flags              uintptr `json:"flags"`
	AllowOther         bool    `json:"allowOther,omitempty"`
	DefaultPermissions bool    `json:"defaultPermissions,omitempty"`
	// MaxRead is in bytes. Zero means no limit.
	MaxRead uint32 `json:"maxRead,omitempty"`
	// Labels are the options for SELinux, as they were written.
	Labels []string `json:"labels,omitempty"`
}

// Call is the arguments of mount(2), but for its target.
type Call struct {
	Source string
	Type   string
	Flags  uintptr
	Data   string
}

// flagName gives the words that set and clear a flag of mount(2).
type flagName struct {
	flag       uintptr
	set, clear string
	// attribute is the flag of fsmount(2) that means the same, if there is one.
	attribute int
}

// superblockFlags are those that fsconfig(2) takes by name.
const superblockFlags = unix.MS_RDONLY | unix.MS_SYNCHRONOUS | unix.MS_DIRSYNC | unix.MS_LAZYTIME

func flagNames() []flagName {
	return []flagName{
		{unix.MS_RDONLY, "ro", "rw", unix.MOUNT_ATTR_RDONLY},
		{unix.MS_NOSUID, "nosuid", "suid", unix.MOUNT_ATTR_NOSUID},
		{unix.MS_NODEV, "nodev", "dev", unix.MOUNT_ATTR_NODEV},
		{unix.MS_NOEXEC, "noexec", "exec", unix.MOUNT_ATTR_NOEXEC},
		{unix.MS_NOSYMFOLLOW, "nosymfollow", "symfollow", unix.MOUNT_ATTR_NOSYMFOLLOW},
		{unix.MS_SYNCHRONOUS, "sync", "async", 0},
		{unix.MS_DIRSYNC, "dirsync", "nodirsync", 0},
		{unix.MS_NOATIME, "noatime", "atime", unix.MOUNT_ATTR_NOATIME},
		{unix.MS_NODIRATIME, "nodiratime", "diratime", unix.MOUNT_ATTR_NODIRATIME},
		{unix.MS_RELATIME, "relatime", "norelatime", unix.MOUNT_ATTR_RELATIME},
		{unix.MS_STRICTATIME, "strictatime", "nostrictatime", unix.MOUNT_ATTR_STRICTATIME},
		{unix.MS_LAZYTIME, "lazytime", "nolazytime", 0},
	}
}

// IsFUSE says whether a file system type is FUSE, with or without a subtype.
func IsFUSE(fsType string) bool {
	base, _, _ := strings.Cut(fsType, ".")
	return base == "fuse" || base == "fuseblk"
}

// ParseCall reads a daemon's call of mount(2). It also returns the number of the
// descriptor that the daemon means to serve.
func ParseCall(call Call) (Options, int, error) {
	options := Options{Source: call.Source}
	_, options.Subtype, _ = strings.Cut(call.Type, ".")
	for _, name := range flagNames() {
		options.Flags |= call.Flags & name.flag
	}
	fd := -1
	for _, word := range splitOptions(call.Data) {
		switch key, value, _ := strings.Cut(word, "="); key {
		case "fd":
			number, err := strconv.ParseUint(value, 10, 31)
			if err != nil {
				return Options{}, 0, fmt.Errorf("mount option %q: %w", word, err)
			}
			fd = int(number)
		case "rootmode", "user_id", "group_id": // These describe the real mount point and its owner.
		default:
			if err := options.set(word); err != nil {
				return Options{}, 0, err
			}
		}
	}
	if fd < 0 {
		return Options{}, 0, errors.New("the mount options name no descriptor")
	}
	return options, fd, nil
}

// ParseHelperOptions reads the argument of fusermount's -o.
func ParseHelperOptions(list string) (Options, error) {
	options := Options{Flags: unix.MS_NOSUID | unix.MS_NODEV}
	for _, word := range splitOptions(list) {
		switch key, _, _ := strings.Cut(word, "="); key {
		case "auto_unmount", "nonempty", "blkdev", "large_read", "fd", "rootmode", "user_id", "group_id":
		default:
			if err := options.set(word); err != nil {
				return Options{}, err
			}
		}
	}
	return options, nil
}

func (o *Options) set(word string) error {
	switch key, value, _ := strings.Cut(word, "="); key {
	case "fsname":
		o.Source = unescape(value)
	case "subtype":
		o.Subtype = unescape(value)
	case "allow_other":
		o.AllowOther = true
	case "default_permissions":
		o.DefaultPermissions = true
	case "max_read":
		size, err := strconv.ParseUint(value, 10, 32)
		if err != nil {
			return fmt.Errorf("mount option %q: %w", word, err)
		}
		o.MaxRead = uint32(size)
	case "context", "fscontext", "defcontext", "rootcontext":
		o.Labels = append(o.Labels, word)
	case "blksize": // Only a mount on a block device has one, and a kept mount is never that.
	default:
		return o.setFlag(word)
	}
	return nil
}

func (o *Options) setFlag(word string) error {
	for _, name := range flagNames() {
		switch word {
		case name.set:
			o.Flags |= name.flag
			return nil
		case name.clear:
			o.Flags &^= name.flag
			return nil
		}
	}
	return fmt.Errorf("unknown mount option %q", word)
}

// Call returns the call of mount(2) that mounts the device fd for the given owner.
func (o Options) Call(fd, uid, gid int) Call {
	call := Call{Source: o.Source, Type: "fuse", Flags: o.Flags}
	if o.Subtype != "" {
		call.Type += "." + o.Subtype
	}
	if call.Source == "" {
		call.Source = DevicePath
	}
	owner := fmt.Sprintf("fd=%d,rootmode=%o,user_id=%d,group_id=%d", fd, unix.S_IFDIR, uid, gid)
	call.Data = strings.Join(append([]string{owner}, o.kernelWords()...), ",")
	return call
}

// HelperOptions returns the argument for fusermount's -o.
func (o Options) HelperOptions() string {
	escape := strings.NewReplacer(`\`, `\\`, ",", `\,`).Replace
	var words []string
	for _, name := range flagNames() {
		if o.Flags&name.flag != 0 {
			words = append(words, name.set)
		}
	}
	if o.Source != "" {
		words = append(words, "fsname="+escape(o.Source))
	}
	if o.Subtype != "" {
		words = append(words, "subtype="+escape(o.Subtype))
	}
	return strings.Join(append(words, o.kernelWords()...), ",")
}

func (o Options) kernelWords() []string {
	words := o.accessWords()
	if o.MaxRead != 0 {
		words = append(words, fmt.Sprintf("max_read=%d", o.MaxRead))
	}
	return words
}

func (o Options) accessWords() []string {
	var words []string
	if o.AllowOther {
		words = append(words, "allow_other")
	}
	if o.DefaultPermissions {
		words = append(words, "default_permissions")
	}
	return append(words, o.Labels...)
}

// Access lists the options that decide who may do what. They are fixed when mounting.
func (o Options) Access() string {
	const restrictions = unix.MS_RDONLY | unix.MS_NOSUID | unix.MS_NODEV | unix.MS_NOEXEC | unix.MS_NOSYMFOLLOW
	var words []string
	if o.Flags&unix.MS_RDONLY == 0 {
		words = append(words, "rw")
	}
	for _, name := range flagNames() {
		if o.Flags&name.flag&restrictions != 0 {
			words = append(words, name.set)
		}
	}
	return strings.Join(append(words, o.accessWords()...), ",")
}

// splitOptions splits at commas, but for those after a backslash and those within the
// quotes of an SELinux label.
func splitOptions(list string) []string {
	var words []string
	start, quoted := 0, false
	for i := 0; i < len(list); i++ {
		switch list[i] {
		case '\\':
			i++
		case '"':
			key, _, _ := strings.Cut(list[start:i], "=")
			quoted = !quoted && strings.HasSuffix(key, "context")
		case ',':
			if !quoted {
				words = append(words, list[start:i])
				start = i + 1
			}
		}
	}
	return slices.DeleteFunc(append(words, list[start:]), func(word string) bool { return word == "" })
}

func unescape(value string) string {
	var plain strings.Builder
	for i := 0; i < len(value); i++ {
		if value[i] == '\\' && i+1 < len(value) {
			i++
		}
		plain.WriteByte(value[i])
	}
	return plain.String()
}
