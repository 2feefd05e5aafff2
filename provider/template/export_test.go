package template

import "encoding/json"

// Stored is what the Store would save now.
func (s *Store) Stored() []byte {
	stored, _ := json.Marshal(s.records())
	return stored
}
