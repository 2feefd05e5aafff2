package doctor

import "iter"

// A grouping collects names under keys, so that one cause makes one finding
// however many objects it touches. Keys keep the order in which they came.
type grouping[K comparable] struct {
	keys  []K
	names map[K][]string
}

func (g *grouping[K]) add(key K, name string) {
	if g.names == nil {
		g.names = map[K][]string{}
	}
	names := g.names[key]
	if len(names) == 0 {
		g.keys = append(g.keys, key)
	} else if names[len(names)-1] == name {
		return
	}
	g.names[key] = append(names, name)
}

func (g *grouping[K]) all() iter.Seq2[K, []string] {
	return func(yield func(K, []string) bool) {
		for _, key := range g.keys {
			if !yield(key, g.names[key]) {
				return
			}
		}
	}
}
