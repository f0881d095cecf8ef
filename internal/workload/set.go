package workload

import (
	"fmt"
	"slices"
	"sort"
	"strings"
)

// Span is the record numbers from First to Last, both included.
type Span struct{ First, Last Seq }

// Set is a set of record numbers, as sorted spans that do not touch. Its size in
// memory follows the number of gaps, not of records.
type Set []Span

// Add puts one number in the set, and reports whether it is new there.
func (s *Set) Add(seq Seq) bool {
	if s.Contains(seq) {
		return false
	}
	s.addSpan(Span{seq, seq})
	return true
}

func (s *Set) addSpan(span Span) {
	first := sort.Search(len(*s), func(i int) bool { return (*s)[i].Last+1 >= span.First })
	last := first
	for ; last < len(*s) && (*s)[last].First <= span.Last+1; last++ {
		span = Span{min(span.First, (*s)[last].First), max(span.Last, (*s)[last].Last)}
	}
	*s = slices.Replace(*s, first, last, span)
}

// Contains reports whether seq is in the set.
func (s Set) Contains(seq Seq) bool {
	i := sort.Search(len(s), func(i int) bool { return s[i].Last >= seq })
	return i < len(s) && s[i].First <= seq
}

// Len counts the numbers in the set.
func (s Set) Len() uint64 {
	var n uint64
	for _, span := range s {
		n += uint64(span.Last-span.First) + 1
	}
	return n
}

// Max returns the highest number, or 0 if the set is empty.
func (s Set) Max() Seq {
	if len(s) == 0 {
		return 0
	}
	return s[len(s)-1].Last
}

// without returns the numbers of s that are not in other.
func (s Set) without(other Set) Set {
	var rest Set
	for _, span := range s {
		for len(other) > 0 && other[0].Last < span.First {
			other = other[1:]
		}
		for _, cut := range other {
			if cut.First > span.Last {
				break
			}
			if cut.First > span.First {
				rest = append(rest, Span{span.First, cut.First - 1})
			}
			span.First = cut.Last + 1
		}
		if span.First <= span.Last {
			rest = append(rest, span)
		}
	}
	return rest
}

// String lists the first few spans, such as "3, 7-9".
func (s Set) String() string {
	const shown = 5
	var parts []string
	for _, span := range s[:min(len(s), shown)] {
		if span.First == span.Last {
			parts = append(parts, fmt.Sprint(span.First))
		} else {
			parts = append(parts, fmt.Sprintf("%d-%d", span.First, span.Last))
		}
	}
	if len(s) > shown {
		parts = append(parts, "...")
	}
	return strings.Join(parts, ", ")
}
