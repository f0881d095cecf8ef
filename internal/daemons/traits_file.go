package daemons

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

// maxTraitsSize keeps traits small enough for a control message and for a pod's variable.
const maxTraitsSize = 16 << 10

// ReadTraits reads a user's file, which may be a pipe.
func ReadTraits(path string) (*Traits, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	text, err := io.ReadAll(io.LimitReader(file, maxTraitsSize+1))
	if err != nil {
		return nil, err
	}
	return ParseTraits(text)
}

// ParseTraits reads YAML or JSON. It guesses at nothing, because a trait that is misread can lose data.
func ParseTraits(text []byte) (*Traits, error) {
	top, err := onlyDocument(text)
	if err != nil {
		return nil, err
	}
	// The version comes first: it explains a key that this release does not know.
	var version *uint32
	for pair := range slices.Chunk(top.Content, 2) {
		if top.Kind == yaml.MappingNode && pair[0].Value == "version" && version == nil {
			if err := readNumber(&version)("version", pair[1]); err != nil {
				return nil, err
			}
		}
	}
	if version != nil && *version != TraitsVersion {
		return nil, unknownVersion(int(*version))
	}
	t := &Traits{Version: TraitsVersion}
	err = readKeys(map[string]valueReader{
		"version":             readNumber(&version),
		"durable":             readDurability(&t.Durable),
		"quickExit":           readFlag(&t.QuickExit),
		"stableInodes":        readFlag(&t.StableInodes),
		"soleClient":          readFlag(&t.SoleClient),
		"storesWholeFiles":    readFlag(&t.StoresWholeFiles),
		"blockSize":           readNumber(&t.BlockSize),
		"disconnects":         readFlag(&t.Disconnects),
		"forgetsEmptyFolders": readFlag(&t.ForgetsEmptyFolders),
		"uploadFolders":       readList(&t.UploadFolders),
		"beforeRestart": readKeys(map[string]valueReader{
			"emptyFolders": readList(&t.BeforeRestart.EmptyFolders),
			"command":      readList(&t.BeforeRestart.Command),
		}),
	})("the file", top)
	if err == nil && version == nil {
		err = fmt.Errorf(`the traits have no version: add "version: %d"`, TraitsVersion)
	} else if err == nil {
		err = t.Check()
	}
	if err != nil {
		return nil, err
	}
	return t, nil
}

func onlyDocument(text []byte) (*yaml.Node, error) {
	if len(text) > maxTraitsSize {
		return nil, fmt.Errorf("the file is larger than %d KiB, which is too much for traits", maxTraitsSize>>10)
	}
	decoder := yaml.NewDecoder(bytes.NewReader(text))
	var first, second yaml.Node
	switch err := decoder.Decode(&first); {
	case errors.Is(err, io.EOF), err == nil && len(first.Content) == 0:
		return nil, fmt.Errorf(`the file is empty: traits begin with "version: %d"`, TraitsVersion)
	case err != nil:
		return nil, fmt.Errorf("the file is neither YAML nor JSON: %w", err)
	case !errors.Is(decoder.Decode(&second), io.EOF):
		return nil, errors.New("the file goes on after its first document")
	}
	return first.Content[0], nil
}

// valueReader stores the value of the named key, or says what is wrong with it.
type valueReader func(name string, value *yaml.Node) error

func mustBe(name string, value *yaml.Node, what string) error {
	return fmt.Errorf("line %d: %s must be %s", value.Line, name, what)
}

func isScalar(value *yaml.Node, tags ...string) bool {
	return value.Kind == yaml.ScalarNode && slices.Contains(tags, value.ShortTag())
}

func readKeys(readers map[string]valueReader) valueReader {
	return func(name string, mapping *yaml.Node) error {
		if mapping.Kind != yaml.MappingNode {
			return mustBe(name, mapping, "made of keys and their values")
		}
		lines := map[string]int{}
		for pair := range slices.Chunk(mapping.Content, 2) {
			key := pair[0]
			read := readers[key.Value]
			if read == nil || !isScalar(key, "!!str") {
				return fmt.Errorf("line %d: the key %q is unknown: %s takes %s", key.Line, key.Value, name, strings.Join(slices.Sorted(maps.Keys(readers)), ", "))
			} else if line, repeated := lines[key.Value]; repeated {
				return fmt.Errorf("line %d: %s is repeated from line %d", key.Line, key.Value, line)
			}
			lines[key.Value] = key.Line
			if err := read(key.Value, pair[1]); err != nil {
				return err
			}
		}
		return nil
	}
}

func readFlag(into **bool) valueReader {
	return func(name string, value *yaml.Node) error {
		flag, err := strconv.ParseBool(value.Value)
		if err != nil || !isScalar(value, "!!bool") {
			return mustBe(name, value, "true or false")
		}
		*into = &flag
		return nil
	}
}

func readNumber(into **uint32) valueReader {
	return func(name string, value *yaml.Node) error {
		number, err := strconv.ParseUint(value.Value, 10, 31)
		// YAML takes a leading zero for octal.
		if err != nil || !isScalar(value, "!!int") || strconv.FormatUint(number, 10) != value.Value {
			return mustBe(name, value, "a plain whole number")
		}
		*into = new(uint32(number))
		return nil
	}
}

func readDurability(into *Durability) valueReader {
	return func(name string, value *yaml.Node) error {
		if !isScalar(value, "!!str") || value.Value == "" {
			return mustBe(name, value, fmt.Sprintf("%s, %s, %s or %s", AtOnce, AtFsync, AtLastClose, AtExit))
		}
		*into = Durability(value.Value)
		return nil
	}
}

// readList takes an item such as 5 or true as it is written, since a command may have it.
func readList(into *[]string) valueReader {
	return func(name string, list *yaml.Node) error {
		if list.Kind != yaml.SequenceNode {
			return mustBe(name, list, "a list, such as [a, b]")
		}
		for _, item := range list.Content {
			if !isScalar(item, "!!str", "!!int", "!!float", "!!bool", "!!timestamp") {
				return mustBe("each item of "+name, item, "a text: put it in quotes")
			}
			*into = append(*into, item.Value)
		}
		return nil
	}
}

// YAML writes the traits as ParseTraits reads them.
func (t Traits) YAML() ([]byte, error) {
	var out bytes.Buffer
	encoder := yaml.NewEncoder(&out)
	encoder.SetIndent(2)
	err := errors.Join(encoder.Encode(t), encoder.Close())
	return out.Bytes(), err
}
