package phrase

import "iter"

// A Grouping collects names under keys, so that a message is printed once however
// many objects it applies to. The zero value is empty and ready.
type Grouping[K comparable] struct {
	keys  []K
	names map[K][]string
}

// Add puts a name under a key, unless it is the last one there already.
func (g *Grouping[K]) Add(key K, name string) {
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

// Has reports whether any name is under the key.
func (g *Grouping[K]) Has(key K) bool { return g.names[key] != nil }

// All yields the keys in the order in which they came, with their names.
func (g *Grouping[K]) All() iter.Seq2[K, []string] {
	return func(yield func(K, []string) bool) {
		for _, key := range g.keys {
			if !yield(key, g.names[key]) {
				return
			}
		}
	}
}
