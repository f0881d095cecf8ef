package history

// Overtaken finds what other clients have done since our changes, as the daemon that acknowledged
// those shows it. Its successor could not tell such work from a loss.
//
// It returns the changes that make the history yield. A file that is back in one of its earlier
// states could be either, so it is a loss, to be left as it is.
func (t *Tree) Overtaken(store Store, source Source) (yielded []Change, losses []Loss, err error) {
	s := &survey{Tree: t, Conditions: Conditions{Source: source, Quick: true}, store: store}
	if err := s.explore(); err != nil {
		return nil, nil, err
	}
	var touched []*sighting
	var walk func(folder *object, at *sighting)
	walk = func(folder *object, at *sighting) {
		for _, e := range folder.sortedEntries() {
			switch found := at.children[e.name]; {
			case at.err != nil, found != nil && found.err != nil, !e.claims():
			case (found == nil) != (e.now == nil), found != nil && found.attr.fileType() != e.now.want.fileType():
				yielded = append(yielded, Change{Kind: Released, Path: e.path()})
			case found != nil:
				if found.owner = e.now; found.mayBeRewritten() {
					touched = append(touched, found)
				}
				if o := e.now; o.set&Mtime != 0 && !sameTime(found.attr.Mtime, o.want.Mtime) {
					yielded = append(yielded, Change{Kind: SetAttr, Path: e.path(), Fields: Mtime, Attr: found.attr, By: o.by})
				}
				walk(e.now, found)
			}
		}
	}
	walk(t.root, s.top)
	err = store.Each(len(touched), func(store Store, i int) error {
		at := touched[i]
		store.ActAs(at.owner.by)
		at.finding, at.err = s.compare(store, at.owner, at)
		return unlessRefused(at.err)
	})
	for _, at := range touched {
		switch o, verdict := at.owner, at.finding.Verdict; {
		case at.err != nil:
		case verdict == Strange, verdict == Extended:
			yielded = append(yielded, Change{Kind: Released, Path: at.path()})
		case verdict == Behind && at.attr.Mtime > o.writtenAt:
			losses = append(losses, Loss{Path: at.path(), Reason: "it is back in an earlier state, which may be another client's doing", Content: o.content})
		}
	}
	return yielded, losses, err
}

// mayBeRewritten reports whether a file with our bytes has a size or a time that is not from them.
func (s *sighting) mayBeRewritten() bool {
	o := s.owner
	if o.content == nil || o.old && !o.content.changed {
		return false
	} else if o.set&Mtime != 0 {
		return s.attr.Size != o.content.size || !sameTime(s.attr.Mtime, o.want.Mtime)
	}
	return s.attr.Size != o.content.size || s.attr.Mtime > o.writtenAt
}
