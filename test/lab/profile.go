package lab

import (
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/dynamic"

	"github.com/belay-storage/belay/api/v1alpha1"
)

// Profile is a tenant's copy of one of examples/profiles, which it may change without harm to others.
type Profile struct {
	Name string

	profiles dynamic.ResourceInterface
}

func (t *Tenant) profile(ctx context.Context, example string) (*Profile, error) {
	typed, err := Example[v1alpha1.FuseProfile](t.cluster, "examples/profiles/"+example+".yaml", "FuseProfile")
	if err != nil {
		return nil, err
	}
	typed.Name = t.global(example)
	// On a busy machine kubelet can take longer to restart a container than callers wait by default.
	typed.Spec.GiveUp = &metav1.Duration{Duration: Patience}
	object, err := runtime.DefaultUnstructuredConverter.ToUnstructured(typed)
	if err != nil {
		return nil, err
	}
	p := &Profile{Name: typed.Name, profiles: t.cluster.dynamic.Resource(v1alpha1.FuseProfiles())}
	t.undo = append(t.undo, p.Delete)
	_, err = p.profiles.Create(ctx, &unstructured.Unstructured{Object: object}, metav1.CreateOptions{FieldValidation: metav1.FieldValidationStrict})
	return p, err
}

// Edit changes the profile.
func (p *Profile) Edit(ctx context.Context, edit func(*v1alpha1.FuseProfileSpec)) error {
	object, err := p.profiles.Get(ctx, p.Name, metav1.GetOptions{})
	if err != nil {
		return err
	}
	var typed v1alpha1.FuseProfile
	if err := runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, &typed); err != nil {
		return err
	}
	edit(&typed.Spec)
	if object.Object, err = runtime.DefaultUnstructuredConverter.ToUnstructured(&typed); err != nil {
		return err
	}
	_, err = p.profiles.Update(ctx, object, metav1.UpdateOptions{})
	return err
}

// Delete removes the profile, if it exists.
func (p *Profile) Delete(ctx context.Context) error {
	return ignoreMissing(p.profiles.Delete(ctx, p.Name, metav1.DeleteOptions{}))
}
