package mountpod

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/belay-storage/belay/internal/daemons"
)

// readTraits leaves p.traits nil if the profile declares nothing, so that its pods are not rolled.
func (p *profile) readTraits() error {
	spec := p.spec.Traits
	t := daemons.Traits{
		Version: daemons.TraitsVersion, Durable: daemons.Durability(spec.Durable), QuickExit: spec.QuickExit,
		StableInodes: spec.StableInodes, SoleClient: spec.SoleClient, StoresWholeFiles: spec.StoresWholeFiles,
		Disconnects: spec.Disconnects, ForgetsEmptyFolders: spec.ForgetsEmptyFolders,
	}
	// An empty list stays nil, and so declares nothing.
	t.BeforeRestart.Command = append(t.BeforeRestart.Command, spec.BeforeRestart.Command...)
	if size := spec.BlockSize; size != nil {
		if *size < 0 || *size > math.MaxUint32 {
			return fmt.Errorf("traits: blockSize cannot be %d", *size)
		}
		t.BlockSize = new(uint32(*size))
	}
	var scratchErr, uploadsErr, commandErr error
	t.BeforeRestart.EmptyFolders, scratchErr = p.folders("beforeRestart.emptyFolders", spec.BeforeRestart.EmptyFolders)
	t.UploadFolders, uploadsErr = p.folders("uploadFolders", spec.UploadFolders)
	p.beforeRestart, commandErr = p.parseCommand("beforeRestart.command", spec.BeforeRestart.Command)
	if slices.ContainsFunc(p.beforeRestart, func(t template) bool { return t.countMountPoints() > 0 }) {
		commandErr = errors.New("beforeRestart.command has {}, which stands for the mount point only in the daemon's command")
	}
	err := errors.Join(scratchErr, uploadsErr, commandErr)
	if err == nil {
		err = errors.Join(t.Check(), p.checkUploadsOutlivePod(t.UploadFolders))
	}
	if err != nil {
		return fmt.Errorf("traits: %w", err)
	}
	if !slices.Equal(encode(t), encode(daemons.Traits{Version: daemons.TraitsVersion})) {
		p.traits = &t
	}
	return nil
}

// folders fills in {cache} and nothing else: whoever writes a class must not steer a deletion.
func (p *profile) folders(field string, texts []string) (folders []string, err error) {
	for i, text := range texts {
		t, err := p.parse(text)
		if err == nil && slices.ContainsFunc(t, func(p piece) bool { return !p.literal() && p.name != cachePath }) {
			err = fmt.Errorf("only {%s} can stand in a folder", cachePath)
		}
		if err != nil {
			return nil, fmt.Errorf("%s[%d]: %w", field, i, err)
		}
		folders = append(folders, t.fill(p.fixed))
	}
	return folders, nil
}

func (p *profile) checkUploadsOutlivePod(folders []string) error {
	for _, folder := range folders {
		if cache := p.fixed[cachePath]; cache == "" || !strings.HasPrefix(folder+"/", cache+"/") {
			return fmt.Errorf("uploadFolders has %q, whose files would be lost with the container: give the profile a cache, and put the folder in {%s}", folder, cachePath)
		}
	}
	return nil
}

// traitsFor returns the traits with a volume's values in their command.
func (p *profile) traitsFor(values map[placeholder]string) (_ *daemons.Traits, err error) {
	if p.traits == nil {
		return nil, nil
	}
	t := *p.traits
	t.BeforeRestart.Command, err = fillCommand(p.beforeRestart, values)
	return &t, err
}
