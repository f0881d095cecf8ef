package live

import (
	"context"
	"encoding/json"
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/discovery"

	"github.com/belay-storage/belay/internal/check/gitops"
	"github.com/belay-storage/belay/internal/manifest"
)

// readCustom adds the resources that delete claims without owning them: those of deployers, and of the operators that are known.
func (r Reader) readCustom(ctx context.Context, s *Snapshot) error {
	if r.Knowledge == nil {
		return nil
	}
	// An aggregated API that is down has none of them, and the rest is still returned.
	served, err := r.Client.Discovery().ServerPreferredNamespacedResources()
	if err != nil && !discovery.IsGroupDiscoveryFailedError(err) {
		s.Unseen = append(s.Unseen, fmt.Sprintf("Could not list the cluster's kinds, so Argo CD, Flux and operators are not followed: %v.", err))
		return ctx.Err()
	}
	slices.SortFunc(served, func(a, b *metav1.APIResourceList) int { return strings.Compare(a.GroupVersion, b.GroupVersion) })
	for _, list := range served {
		slices.SortFunc(list.APIResources, func(a, b metav1.APIResource) int { return strings.Compare(a.Name, b.Name) })
		for _, resource := range list.APIResources {
			sample := &manifest.Object{Ref: manifest.Ref{Kind: manifest.Kind(resource.Kind)}, APIVersion: list.GroupVersion}
			facts := r.Knowledge.Operator(sample)
			// Most of what a deployer holds is outside its own namespace, and would seem not to exist.
			if (facts == nil || len(facts.Claims) == 0) && (gitops.KindOf(sample) == "" || s.Namespace != "") {
				continue
			}
			name := schema.GroupResource{Group: sample.Group(), Resource: resource.Name}
			switch err := r.listCustom(ctx, s, sample, resource.Name); {
			case apierrors.IsForbidden(err):
				s.Unseen = append(s.Unseen, fmt.Sprintf("Not allowed to list %s, so what they delete is not followed.", name))
			case ctx.Err() != nil:
				return ctx.Err()
			case err != nil:
				// Such a list may depend on a conversion webhook, which must not keep the rest from being checked.
				s.Unseen = append(s.Unseen, fmt.Sprintf("Could not list %s, so what they delete is not followed: %v.", name, err))
			}
		}
	}
	return nil
}

func (r Reader) listCustom(ctx context.Context, s *Snapshot, sample *manifest.Object, resource string) error {
	if s.Namespace != "" {
		resource = path.Join("namespaces", s.Namespace, resource)
	}
	for next := ""; ; {
		body, err := r.Client.Discovery().RESTClient().Get().AbsPath("apis", sample.APIVersion, resource).
			SetHeader("Accept", "application/json").Param("limit", strconv.Itoa(pageSize)).Param("continue", next).DoRaw(ctx)
		if err != nil {
			return err
		}
		var page struct {
			Metadata metav1.ListMeta
			Items    []json.RawMessage
		}
		if err := json.Unmarshal(body, &page); err != nil {
			return err
		}
		for _, item := range page.Items {
			value := &metav1.PartialObjectMetadata{}
			if err := json.Unmarshal(item, value); err != nil {
				return err
			}
			value.TypeMeta, value.ManagedFields = metav1.TypeMeta{APIVersion: sample.APIVersion, Kind: string(sample.Kind)}, nil
			s.Set.Add(value).Fields = manifest.ParseFields(string(item))
		}
		if next = page.Metadata.Continue; next == "" {
			return nil
		}
	}
}
