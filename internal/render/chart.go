package render

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/belay-storage/belay/internal/manifest"
	"github.com/belay-storage/belay/internal/render/helm"
)

const chartFile = "Chart.yaml"

// IsChart reports whether a path is a chart's folder, or its Chart.yaml.
func IsChart(path string) bool {
	return isFile(filepath.Join(path, chartFile)) || filepath.Base(path) == chartFile
}

// ReadValues reads the files of --values, and applies each --set.
func ReadValues(files, assignments []string) (helm.Values, error) {
	values := helm.Values{}
	for _, file := range files {
		text, err := manifest.Text(file)
		if err != nil {
			return nil, fmt.Errorf("--values: %w", err)
		}
		more, err := helm.ParseValues(text)
		if err != nil {
			return nil, fmt.Errorf("--values %s: %w", file, err)
		}
		values = values.With(more)
	}
	for _, assignment := range assignments {
		if err := values.Set(assignment); err != nil {
			return nil, fmt.Errorf("--set %s: %w", assignment, err)
		}
	}
	return values, nil
}

// foundChart is a chart's folder, with the files of values that lie beside its defaults.
type foundChart struct {
	dir         string
	otherValues []string
}

// setChartsAside returns the files that are no part of a chart, and the charts that are no part of another.
func (r *reading) setChartsAside(files []string) (rest []string, charts []*foundChart) {
	byDir := map[string]*foundChart{}
	for _, file := range files {
		if filepath.Base(file) == chartFile {
			byDir[filepath.Dir(file)] = &foundChart{dir: filepath.Dir(file)}
		}
	}
	for _, file := range files {
		for below := file; filepath.Dir(below) != below; below = filepath.Dir(below) {
			chart, name := byDir[filepath.Dir(below)], filepath.Base(below)
			switch {
			case chart == nil:
			case slices.Contains([]string{"templates", "charts", "crds", "values.yaml", "values.schema.json"}, name):
				r.used[file] = true
			case name == chartFile && below == file && !r.isInChart(chart.dir, byDir):
				r.used[file], charts = true, append(charts, chart)
			case below == file && strings.Contains(name, "values"):
				r.used[file], chart.otherValues = true, append(chart.otherValues, file)
			}
		}
		if !r.used[file] {
			rest = append(rest, file)
		}
	}
	return rest, charts
}

func (r *reading) isInChart(dir string, charts map[string]*foundChart) bool {
	return !r.named[dir] && filepath.Base(filepath.Dir(dir)) == "charts" && charts[filepath.Dir(filepath.Dir(dir))] != nil
}

// renderCharts renders each chart once for every release of it in the input, or else with its defaults.
func (r *reading) renderCharts(charts []*foundChart, all []deployment) {
	for _, chart := range charts {
		origin, applied, released := filepath.Join(chart.dir, chartFile), map[string]bool{}, false
		for _, d := range all {
			if d.dir != chart.dir || d.release == nil || r.named[chart.dir] && (len(r.Values) > 0 || r.Release != "") {
				continue
			}
			released = true
			for _, file := range d.valueFiles {
				applied[file] = true
			}
			if d.unknown != "" {
				r.fail(origin, fmt.Errorf("%s takes values from %s", r.nameOf(d.file), d.unknown), "")
			} else {
				r.renderChart(chart.dir, *d.release)
			}
		}
		release := helm.Release{Namespace: r.Namespace}
		if r.named[chart.dir] {
			release.Name, release.Values = r.Release, r.Values
		}
		if !released {
			r.renderChart(chart.dir, release)
		}
		for _, file := range chart.otherValues {
			if !applied[file] && len(release.Values) == 0 {
				r.gaps = append(r.gaps, manifest.Gap{Problem: r.problem(file, "the chart was not rendered with these values; name the chart, and give them with --values")})
			}
		}
	}
}

func (r *reading) renderChart(dir string, release helm.Release) {
	origin := filepath.Join(dir, chartFile)
	var rendering helm.Rendering
	err := guarded(func() (err error) {
		rendering, err = helm.Render(dir, release)
		return err
	})
	missing := "charts/ lacks " + strings.Join(rendering.Missing, ", ") + "; run `helm dependency build` first"
	switch {
	case err != nil && rendering.Missing != nil:
		r.fail(origin, fmt.Errorf("%w; %s", err, missing), "")
	case err != nil:
		r.fail(origin, err, "")
	case rendering.Missing != nil:
		r.gap(origin, origin, missing)
	}
	for _, output := range rendering.Outputs {
		r.sources = append(r.sources, manifest.Source{
			Name: r.nameOf(output.File), Named: r.named[dir], Origin: r.nameOf(origin), Namespace: release.Namespace,
			Final: true, Text: output.Text, Lines: output.Lines,
		})
	}
}
