package manifest

import (
	"bytes"
	"cmp"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// A repository holds much YAML and JSON that is not Kubernetes'. This file decides what a file's
// faults amount to: problems in a manifest, gaps in a template, and nothing in any other file.

// The first and last lines of what `belay migrate` exports.
const (
	ExportOpening = "# belay export, version "
	ExportClosing = "# end of belay export"
)

// manifestSign finds an object's apiVersion or kind in text that may not parse.
var manifestSign = regexp.MustCompile(`(?m)(^(- )?|[{,]\s*)["']?apiVersion["']?\s*:\s*["']?([a-z0-9.-]+/)?v[0-9]|^kind: *[A-Z]|^\{\s*"?kind"?: *"?[A-Z]`)

func (r Reader) parseFile(src Source, data []byte) content {
	text, problem := decodeText(src.Name, data)
	file := content{}
	if problem != nil {
		text.text, file.problems, file.unparsed = data, []Problem{*problem}, true
	} else {
		file = r.reading(src).parseText(text)
	}
	if !src.Named {
		file.objects = slices.DeleteFunc(file.objects, func(o *Object) bool { return o.APIVersion == "" && o.Name == "" })
	}
	for _, o := range file.objects {
		o.Origin = src.Origin
		if message := misspelling(o); message != "" {
			file.problems = append(file.problems, Problem{o.Position, message})
		}
	}
	if !src.Final {
		file.patchable = file.objects
	}
	if src.Named {
		return file.ofNamed()
	}
	return file.ofFound(src, text.text)
}

func (r Reader) parseText(text piece) content {
	text.text = withoutHelmsReport(text.text)
	file := joinParsed(documents(text), r.parseDocument)
	// Migrate, which keeps the JSON, has its own words for this.
	if !r.KeepJSON && bytes.HasPrefix(text.text, []byte(ExportOpening)) && bytes.Count(text.text, []byte(ExportOpening)) > bytes.Count(text.text, []byte(ExportClosing)) {
		file.problems = append(file.problems, Problem{text.Position, "the export is incomplete: it lacks its last line; export it again"})
	}
	return file
}

// ofNamed judges a file that the user gave as a manifest.
func (c content) ofNamed() content {
	if c.template != nil {
		// The documents that do parse may stand under a condition.
		return content{problems: []Problem{*c.template}}
	}
	if c.variable != nil {
		c.problems = append(c.problems, *c.variable)
	}
	return c.withoutForeign()
}

func (c content) withoutForeign() content {
	if len(c.foreign) > 0 {
		c.problems = append(c.problems, Problem{c.foreign[0], "not a Kubernetes object: it has no kind"})
	}
	return c
}

// ofFound judges a file of a folder, which may be anything.
func (c content) ofFound(src Source, text []byte) content {
	hasObjects := slices.ContainsFunc(c.objects, func(o *Object) bool { return o.Name != "" })
	isManifest := func() bool { return hasObjects || manifestSign.Match(text) }
	switch {
	case c.template != nil && isManifest():
		return src.unjudged(*c.template)
	case c.template != nil:
		return content{}
	case len(c.problems) == 0 || isManifest():
	case c.unparsed && (!strings.EqualFold(filepath.Ext(src.Name), ".json") || bytes.IndexByte(text, 0) >= 0):
		// It may be encrypted. JSON with comments, on the other hand, is some tool's settings.
		return src.unjudged(c.problems[0])
	default:
		c.problems = nil
	}
	if hasObjects {
		c = c.withoutForeign()
	}
	if src.Lines != nil {
		// A chart's defaults need not make sound manifests.
		c.gaps, c.problems = src.unjudged(c.problems...).gaps, nil
	}
	if c.variable != nil {
		c.gaps = append(c.gaps, Gap{Problem: *c.variable})
	}
	return c
}

func (src Source) unjudged(problems ...Problem) content {
	var c content
	for _, problem := range problems {
		c.gaps = append(c.gaps, Gap{problem, cmp.Or(src.Origin, src.Name)})
	}
	return c
}

// isSettings reports whether a document lacks all that an object has beside its kind, which a chart's values may have too.
func isSettings(n *yaml.Node) bool {
	return n.Kind == yaml.MappingNode && field(n, "apiVersion") == nil && field(n, "metadata") == nil && field(n, "items") == nil && field(n, "op") == nil
}

// isCutOff reports whether a document is the start of one of kubectl's. It prints keys in
// the order of the alphabet, so a list's kind follows all its items.
func isCutOff(n *yaml.Node) bool {
	if n.Kind != yaml.MappingNode || len(n.Content) == 0 || n.Content[0].Value != "apiVersion" || !slices.Contains([]string{"", "L", "Li", "Lis"}, textField(n, "kind")) {
		return false
	}
	return len(n.Content) == 2 && n.Content[1].Value != "1" || field(n, "items") != nil
}

// withoutHelmsReport empties the lines that `helm install --dry-run` and `helm get all` print around the manifests.
func withoutHelmsReport(text []byte) []byte {
	start := bytes.Index(text[:min(len(text), 1024)], []byte("\nLAST DEPLOYED: "))
	if start < 0 || !bytes.Contains(text, []byte("\nMANIFEST:")) {
		return text
	}
	var kept []byte
	inManifests := false
	for line := range bytes.Lines(text) {
		switch heading := string(bytes.TrimRight(line, "\r\n")); {
		case heading == "HOOKS:" || heading == "MANIFEST:":
			inManifests, line = true, []byte("---\n")
		case heading == "NOTES:" && inManifests:
			return kept
		case !inManifests:
			line = newline
		}
		kept = append(kept, line...)
	}
	return kept
}
