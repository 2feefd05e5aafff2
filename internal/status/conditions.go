package status

import (
	"bytes"
	"encoding/json"

	"github.com/nodeweir/nodeweir/internal/condition"
)

// Conditions are the problems of a pool, of the guard or of nodeweir itself.
type Conditions struct {
	// Refusal says why a pool is not offered to the autoscaler.
	Refusal condition.Condition `json:"refusal,omitzero"`
	// Faults are things that nodeweir is failing to read or do.
	Faults condition.List `json:"faults,omitempty"`
	// Warnings are things that may keep scaling from going as intended.
	Warnings condition.List `json:"warnings,omitempty"`
}

// Refused reports whether there is a refusal.
func (c Conditions) Refused() bool { return !c.Refusal.IsZero() }

// conditionText is Conditions with one string for each. In JSON its fields stand
// beside "conditions". Scripts read them, and they are all that the first
// release reads or writes.
type conditionText struct {
	Refusal  string   `json:"refusal,omitempty"`
	Faults   []string `json:"faults,omitempty"`
	Warnings []string `json:"warnings,omitempty"`
}

func (c Conditions) text() conditionText {
	return conditionText{c.Refusal.String(), c.Faults.Strings(), c.Warnings.Strings()}
}

// unclassified keeps each string as a message, and does not guess at its reason.
func (t conditionText) unclassified() Conditions {
	var c Conditions
	if t.Refusal != "" {
		c.Refusal = condition.New(condition.Unclassified, t.Refusal, "")
	}
	for _, message := range t.Faults {
		c.Faults = append(c.Faults, condition.New(condition.Unclassified, message, ""))
	}
	for _, message := range t.Warnings {
		c.Warnings = append(c.Warnings, condition.New(condition.Unclassified, message, ""))
	}
	return c
}

// MarshalJSON writes the conditions both typed and as text.
func (s Status) MarshalJSON() ([]byte, error) {
	type fields Status
	return marshal(struct {
		fields
		conditionText
	}{fields(s), s.text()})
}

// UnmarshalJSON also accepts conditions that are only text.
func (s *Status) UnmarshalJSON(data []byte) error {
	type fields Status
	return unmarshal(data, (*fields)(s), &s.Conditions)
}

// MarshalJSON writes the conditions both typed and as text.
func (p Pool) MarshalJSON() ([]byte, error) {
	type fields Pool
	return marshal(struct {
		fields
		conditionText
	}{fields(p), p.text()})
}

// UnmarshalJSON also accepts conditions that are only text.
func (p *Pool) UnmarshalJSON(data []byte) error {
	type fields Pool
	return unmarshal(data, (*fields)(p), &p.Conditions)
}

// MarshalJSON writes the conditions both typed and as text.
func (g Guard) MarshalJSON() ([]byte, error) {
	type fields Guard
	return marshal(struct {
		fields
		conditionText
	}{fields(g), g.text()})
}

// UnmarshalJSON also accepts conditions that are only text.
func (g *Guard) UnmarshalJSON(data []byte) error {
	type fields Guard
	return unmarshal(data, (*fields)(g), &g.Conditions)
}

// marshal leaves it to the caller's encoder whether to escape HTML.
func marshal[T any](value T) ([]byte, error) {
	var out bytes.Buffer
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false)
	err := encoder.Encode(value)
	return out.Bytes(), err
}

// unmarshal decodes an object's fields. If that leaves its conditions empty, it
// fills them from the text.
func unmarshal[T any](data []byte, fields *T, conditions *Conditions) error {
	*conditions = Conditions{}
	if err := json.Unmarshal(data, fields); err != nil {
		return err
	}
	if conditions.Refused() || len(conditions.Faults)+len(conditions.Warnings) > 0 {
		return nil
	}
	var text conditionText
	if err := json.Unmarshal(data, &text); err != nil {
		return err
	}
	*conditions = text.unclassified()
	return nil
}
