package manifest

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"go.yaml.in/yaml/v3"
)

// The limits of the input. Whatever is past one becomes a Problem.
const (
	// MaxFileBytes limits a file, and standard input.
	MaxFileBytes = 256 << 20
	// MaxDocumentBytes limits one document, or one item of a list. An API server takes 3 MiB.
	MaxDocumentBytes = 8 << 20
	// MaxDepth limits the nesting of a document.
	MaxDepth = 200
	// MaxExpansion is how many times its own size a document may become through aliases, up to MaxExpandedBytes.
	MaxExpansion     = 100
	MaxExpandedBytes = 32 << 20
)

// StdinName is the file name of what was read from standard input.
const StdinName = "<stdin>"

// Reader reads files. Its zero value works for everything but standard input.
type Reader struct {
	// Namespace is given to pods, workloads and claims that have none, as by kubectl's --namespace.
	Namespace string
	// KeepJSON fills in each Object's JSON.
	KeepJSON bool
	// Stdin is read for the path "-".
	Stdin io.Reader
	// Exclude, if not nil, says which files and folders to pass over in a folder.
	Exclude func(path string) bool

	// source is the one being parsed, and originals the objects that its file has before rendering.
	source    Source
	originals []*yaml.Node
}

// Source is a file to read, or what a tool has rendered from one.
type Source struct {
	Name string
	// Named is false for a file that was found in a folder, and need not be a manifest.
	Named bool
	// Origin is the kustomization or chart that deploys the file, if any.
	Origin string
	// Final is true if no patch in the input can apply to its objects.
	Final bool
	// Namespace, if not empty, takes the place of the Reader's.
	Namespace string
	// Variables are put in the place of each ${NAME}.
	Variables map[string]string
	// Text, if not nil, is what was rendered from the file.
	Text []byte
	// Lines holds the file's line for each line of Text. Without it, objects and fields are looked up in the file by name.
	Lines []int

	err error
}

// Read reads files, the YAML and JSON files in and below folders, and "-". It renders nothing.
// It goes on after a problem, and reads a file once however often it is named.
func (r Reader) Read(paths ...string) *Set { return r.ReadSources(r.Sources(paths...)) }

// Sources lists the files that Read would read.
func (r Reader) Sources(paths ...string) []Source {
	var sources []Source
	seen := map[string]bool{}
	for _, path := range paths {
		for _, src := range r.expand(path) {
			if id := Identify(src.Name); !seen[id] {
				seen[id], sources = true, append(sources, src)
			}
		}
	}
	return sources
}

// ReadSources reads each source, and goes on after a problem.
func (r Reader) ReadSources(sources []Source) *Set {
	return collect(inParallel(sources, func(src Source) content {
		if src.Text != nil {
			return r.parseFile(src, src.Text)
		}
		data, err := r.load(src)
		if err == nil && src.Named && src.Name != os.DevNull && len(bytes.TrimSpace(data)) == 0 {
			// This may be the only sign that an export failed, or an earlier command of a pipeline.
			err = errors.New("it is empty; did the command that wrote it fail?")
		}
		if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
			err = pathErr.Err
		}
		switch {
		case errors.Is(err, fs.ErrNotExist) && !src.Named:
			return src.unjudged(Problem{Position{File: src.Name}, "it is a link to nothing"})
		case err != nil:
			return failed(Position{File: src.Name}, err.Error())
		}
		return r.parseFile(src, data)
	}))
}

// Parse reads data as the file of that name.
func (r Reader) Parse(name string, data []byte) *Set {
	return collect([]content{r.parseFile(Source{Name: name, Named: true}, data)})
}

// Text returns a file's content as UTF-8, within the limit on its size.
func Text(name string) ([]byte, error) {
	data, err := Reader{}.load(Source{Name: name, Named: true})
	if err != nil {
		return nil, err
	}
	text, problem := decodeText(name, data)
	if problem != nil {
		return nil, problem
	}
	return text.text, nil
}

func collect(files []content) *Set {
	all := join(files)
	applyPatches(all)
	return &Set{objects: all.objects, Problems: all.problems, Gaps: all.gaps}
}

func (r Reader) expand(path string) []Source {
	if path == "-" {
		return []Source{{Name: StdinName, Named: true}}
	}
	if info, err := os.Stat(path); err != nil || !info.IsDir() {
		return []Source{{Name: filepath.Clean(path), Named: true, err: err}}
	}
	var sources []Source
	excluded := func(name string) bool { return r.Exclude != nil && r.Exclude(name) }
	// With the separator, a link to a folder is followed here, though not further down.
	root := path + string(filepath.Separator)
	_ = filepath.WalkDir(root, func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			sources = append(sources, Source{Name: name, err: err})
		case name == root:
		case entry.IsDir() && (strings.HasPrefix(entry.Name(), ".") || entry.Name() == "node_modules" || excluded(name)):
			return filepath.SkipDir
		case !entry.IsDir() && isManifestName(entry.Name()) && !excluded(name):
			if info, err := os.Stat(name); err != nil || info.Mode().IsRegular() {
				sources = append(sources, Source{Name: name, err: err})
			}
		}
		return nil
	})
	if sources == nil {
		return []Source{{Name: path, Named: true, err: errors.New("the folder has no .yaml, .yml or .json file")}}
	}
	return sources
}

func isManifestName(name string) bool {
	// macOS keeps a file's attributes in ._NAME on foreign filesystems.
	return name == "Kustomization" || !strings.HasPrefix(name, "._") && slices.Contains([]string{".yaml", ".yml", ".json"}, strings.ToLower(filepath.Ext(name)))
}

// Identify returns the one name that a file has, by whatever path or link it is reached.
func Identify(name string) string {
	if absolute, err := filepath.Abs(name); err == nil {
		name = absolute
	}
	if resolved, err := filepath.EvalSymlinks(name); err == nil {
		return resolved
	}
	return name
}

var errTooLarge = fmt.Errorf("the file is larger than the limit of %d MiB; split it", MaxFileBytes>>20)

func (r Reader) load(src Source) ([]byte, error) {
	if src.err != nil {
		return nil, src.err
	}
	if src.Name == StdinName && r.Stdin != nil {
		return readLimited(r.Stdin)
	}
	file, err := os.Open(src.Name)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	info, err := file.Stat()
	switch {
	case err != nil:
		return nil, err
	case info.Size() > MaxFileBytes:
		return nil, errTooLarge
	case !info.Mode().IsRegular():
		return readLimited(file)
	}
	data := bytes.NewBuffer(make([]byte, 0, info.Size()+bytes.MinRead))
	_, err = data.ReadFrom(io.LimitReader(file, MaxFileBytes))
	return data.Bytes(), err
}

func readLimited(from io.Reader) ([]byte, error) {
	data, err := io.ReadAll(io.LimitReader(from, MaxFileBytes+1))
	if len(data) > MaxFileBytes {
		return nil, errTooLarge
	}
	return data, err
}

// inParallel maps inputs to results in their order. The workers are few, because each holds a parsed document.
func inParallel[In, Out any](inputs []In, work func(In) Out) []Out {
	results := make([]Out, len(inputs))
	var next atomic.Int64
	var workers sync.WaitGroup
	for range min(len(inputs), runtime.GOMAXPROCS(0), 4) {
		workers.Go(func() {
			for i := int(next.Add(1)) - 1; i < len(inputs); i = int(next.Add(1)) - 1 {
				results[i] = work(inputs[i])
			}
		})
	}
	workers.Wait()
	return results
}
