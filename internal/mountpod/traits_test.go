package mountpod

import (
	"encoding/json"
	"os"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"

	"github.com/belay-storage/belay/internal/daemons"
	"github.com/belay-storage/belay/internal/keep/inpod"
	"github.com/belay-storage/belay/internal/volume"
)

func TestAProfileTellsItsPodWhatAFileWouldDeclare(t *testing.T) {
	sample, err := os.ReadFile("../daemons/testdata/traits-v1.json")
	check(t, err)
	want, err := daemons.ParseTraits(sample)
	check(t, err)
	spec := specOf(t, "cache: {mountPath: /var/cache/myfs}\nparameters: [{name: how, pattern: .+}]")
	check(t, json.Unmarshal(sample, &spec.Traits))
	spec.Traits.UploadFolders, spec.Traits.BeforeRestart.EmptyFolders = []string{"{cache}/outbox"}, []string{"{cache}/tmp"}
	spec.Traits.BeforeRestart.Command[1], want.BeforeRestart.Command[1] = "--how={how}", "--how=$(force)"
	d, err := expand(spec, map[string]string{"how": "$(force)"})
	check(t, err)
	for _, container := range (Config{}).pod(&record{Daemon: d, Generation: 1, stored: &corev1.ConfigMap{}}).Spec.Containers {
		var told inpod.Pod
		for _, variable := range container.Env {
			if variable.Name == inpod.PodVariable {
				told, err = inpod.ParsePod(variable.Value)
				check(t, err)
			}
		}
		if diff := cmp.Diff(want, told.Traits); diff != "" {
			t.Errorf("%s:\n%s", container.Name, diff)
		}
	}
}

func TestOnlyTraitsThatDeclareSomethingRollAPod(t *testing.T) {
	plain, err := expand(specOf(t, "{}"), nil)
	check(t, err)
	for traits, rolls := range map[string]bool{"{}": false, "{beforeRestart: {command: []}, uploadFolders: []}": false, "{quickExit: false}": true} {
		d, err := expand(specOf(t, "traits: "+traits), nil)
		if check(t, err); (d.revision() != plain.revision()) != rolls || (d.Traits != nil) != rolls {
			t.Errorf("%s gives %+v", traits, d.Traits)
		}
	}
}

func TestWrongTraitsMakeAProfileInvalid(t *testing.T) {
	for traits, words := range map[string]string{
		`{quickExit: true}`:                                 "traits: quickExit needs durable",
		`{durable: fsync, blockSize: 4294971392}`:           "blockSize cannot be",
		`{beforeRestart: {emptyFolders: ["{cache}/.."]}}`:   "not a plain path",
		`{beforeRestart: {emptyFolders: ["{cache}/{at}"]}}`: "only {cache}",
		`{beforeRestart: {emptyFolders: ["{}"]}}`:           "only {cache}",
		`{beforeRestart: {command: ["{at}"]}}`:              "beforeRestart.command[0] must name the program",
		`{beforeRestart: {command: [rm, "{at}"]}}`:          "begin an argument with a dash",
		`{beforeRestart: {command: [ls, "{}"]}}`:            "only in the daemon's command",
		`{uploadFolders: [/cached]}`:                        "lost with the container",
	} {
		_, err := expand(specOf(t, "cache: {mountPath: /cache}\nparameters: [{name: at, pattern: .+}]\ntraits: "+traits), map[string]string{"at": "-r"})
		wantError(t, err, volume.Invalid, words)
	}
}
