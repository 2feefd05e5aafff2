package status

import (
	"slices"

	"github.com/nodeweir/nodeweir/internal/phrase"
)

// withSafeMessages is a copy of s, which must have a Server, with its messages
// escaped and cut, so that one cannot fill the ConfigMap. Names and IDs stay
// exact, since commands match by them and escape what they print.
func (s Status) withSafeMessages() Status {
	server := *s.Server
	server.Guard.Stale, server.Guard.Warnings = phrase.Safe(server.Guard.Stale), safe(server.Guard.Warnings)
	s.Server, s.Faults, s.Warnings, s.Pools = &server, safe(s.Faults), safe(s.Warnings), slices.Clone(s.Pools)
	for i := range s.Pools {
		p := &s.Pools[i]
		p.Refusal, p.Faults, p.Warnings, p.Instances = phrase.Safe(p.Refusal), safe(p.Faults), safe(p.Warnings), slices.Clone(p.Instances)
		for j := range p.Instances {
			p.Instances[j].LaunchError = phrase.Safe(p.Instances[j].LaunchError)
		}
	}
	return s
}

func safe(messages []string) []string {
	messages = slices.Clone(messages)
	for i := range messages {
		messages[i] = phrase.Safe(messages[i])
	}
	return messages
}
