package check

import (
	"path/filepath"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/belay-storage/belay/internal/check/gitops"
	"github.com/belay-storage/belay/internal/manifest"
)

// pairing finds each old object in the new state. A repository may have one name many times, as for
// each of its clusters, and the two states may lie in different folders. So namesakes are told apart by how their paths end.
type pairing struct{ old, next side }

type side struct {
	*Ownership
	// byRef is keyed by the namespace that an object ends up in, and byName without one.
	byRef, byName map[manifest.Ref][]*manifest.Object
}

func newPairing(old, next *Ownership) *pairing { return &pairing{newSide(old), newSide(next)} }

func newSide(own *Ownership) side {
	s := side{own, map[manifest.Ref][]*manifest.Object{}, map[manifest.Ref][]*manifest.Object{}}
	for _, o := range own.Objects() {
		ref, bare := s.refOf(o), manifest.Ref{Kind: o.Kind, Name: o.Name}
		s.byRef[ref], s.byName[bare] = append(s.byRef[ref], o), append(s.byName[bare], o)
	}
	return s
}

func (s side) refOf(o *manifest.Object) manifest.Ref {
	return manifest.Ref{Kind: o.Kind, Namespace: s.NamespaceOf(o), Name: o.Name}
}

// namesakes returns the objects that may be the other side's o. One of a file that gives no namespace may be in any.
func (s side) namesakes(other side, o *manifest.Object) []*manifest.Object {
	ref, bare := other.refOf(o), manifest.Ref{Kind: o.Kind, Name: o.Name}
	found := s.byRef[ref]
	switch {
	case len(found) > 0:
	case ref.Namespace == "":
		found = s.byName[bare]
	case !o.Live || ref.Namespace == metav1.NamespaceDefault:
		found = s.byRef[bare]
	}
	if o.IsCustom() {
		return slices.DeleteFunc(slices.Clone(found), func(n *manifest.Object) bool { return n.IsCustom() && n.Group() != o.Group() })
	}
	return found
}

// nearest returns the namesake whose path ends most like o's, and the last of several.
func nearest(namesakes []*manifest.Object, o *manifest.Object) *manifest.Object {
	if len(namesakes) == 1 {
		return namesakes[0]
	}
	var best *manifest.Object
	most := -1
	for _, n := range namesakes {
		score := 2 * sharedFolders(n, o)
		if filepath.Base(n.Position.File) == filepath.Base(o.Position.File) {
			score++
		}
		// Of apps and old/apps, the first is the one that ends as apps does and no more.
		if score > most || score == most && len(gitops.Home(n)) <= len(gitops.Home(best)) {
			best, most = n, score
		}
	}
	return best
}

// sharedFolders counts the folders with which the homes of two objects both end.
func sharedFolders(a, b *manifest.Object) int {
	x, y := gitops.Home(a), gitops.Home(b)
	for n := 0; ; n++ {
		i, j := strings.LastIndexByte(x, filepath.Separator), strings.LastIndexByte(y, filepath.Separator)
		if x[i+1:] != y[j+1:] {
			return n
		} else if i < 0 || j < 0 {
			return n + 1
		}
		x, y = x[:i], y[:j]
	}
}

// counterpart returns nil if an old object is gone, or if its namesake is another's.
func (p *pairing) counterpart(o *manifest.Object) *manifest.Object {
	next, rival := p.match(o)
	if rival != nil {
		return nil
	}
	return next
}

// match returns an old object's nearest namesake, and the old object that is nearer to that, if any.
func (p *pairing) match(o *manifest.Object) (next, rival *manifest.Object) {
	if next = nearest(p.next.namesakes(p.old, o), o); next == nil {
		return nil, nil
	}
	if rival = nearest(p.old.namesakes(p.next, next), next); rival == o {
		rival = nil
	}
	return next, rival
}

// isRemoved reports whether the new state lacks an old object. A namesake that was already in its own folder does not stand in for it,
// but for a Namespace or a definition, which several folders often declare.
func (p *pairing) isRemoved(o *manifest.Object) bool {
	next, rival := p.match(o)
	return next == nil || rival != nil && !o.Kind.IsClusterWide() && sharedFolders(rival, next) > sharedFolders(o, next)
}

// isNew reports whether the old state lacks an object of the new.
func (p *pairing) isNew(o *manifest.Object) bool { return len(p.old.namesakes(p.next, o)) == 0 }
