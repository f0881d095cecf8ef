package migrate

import (
	"context"
	"errors"
	"fmt"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

// Verb is what a step does to its object. None deletes.
type Verb string

// The verbs.
const (
	Create Verb = "create"
	Update Verb = "update"
	Keep   Verb = "keep"
)

// Step is one write, or the reason for none.
type Step struct {
	Verb           Verb
	Object, Detail string

	run func(context.Context) error
}

// Plan is what a command would do to a cluster. Its texts are sentences with names from the input.
type Plan struct {
	Steps    []Step
	Warnings []string
	// Lacks would keep pods from using the volumes, and put no data at risk.
	Lacks []string
	// Conflicts would put data at risk. A plan that has one is never run.
	Conflicts []string
}

// Changes counts the steps that write.
func (p *Plan) Changes() int {
	count := 0
	for _, step := range p.Steps {
		if step.Verb != Keep {
			count++
		}
	}
	return count
}

func (p *Plan) warnf(format string, args ...any) {
	p.Warnings = append(p.Warnings, fmt.Sprintf(format, args...))
}

func (p *Plan) lackf(format string, args ...any) {
	p.Lacks = append(p.Lacks, fmt.Sprintf(format, args...))
}

func (p *Plan) conflictf(format string, args ...any) {
	p.Conflicts = append(p.Conflicts, fmt.Sprintf(format, args...))
}

func (p *Plan) keep(o *unstructured.Unstructured, detail string) {
	p.Steps = append(p.Steps, Step{Verb: Keep, Object: describe(o), Detail: detail})
}

func (p *Plan) run(ctx context.Context, c Cluster) error {
	if len(p.Conflicts) > 0 {
		return errors.New("nothing was changed, because of the conflicts")
	}
	for _, step := range p.Steps {
		if step.Verb == Keep {
			continue
		}
		if err := step.run(ctx); err != nil {
			return fmt.Errorf("%s %s: %w", step.Verb, step.Object, err)
		}
		c.tellf("%s is %sd.", step.Object, step.Verb)
	}
	return nil
}
