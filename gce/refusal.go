package gce

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/nodeweir/nodeweir/internal/condition"
	"github.com/nodeweir/nodeweir/provider/cloud"
)

// autoscalerState is the mode of an attached GCE autoscaler, or why it is unknown.
type autoscalerState struct {
	mode string
	err  error
}

// readAutoscaler asks for the mode, which the group itself does not show.
func (c *Cloud) readAutoscaler(ctx context.Context, m *mig) autoscalerState {
	url := m.manager.Status.Autoscaler
	if url == "" {
		return autoscalerState{}
	}
	name, ok := parseRef(url, autoscalers)
	if !ok {
		return autoscalerState{err: fmt.Errorf("%q is not the URL of an autoscaler", url)}
	}
	autoscaler, err := fetch(ctx, c.api.getAutoscaler, name)
	if errors.Is(err, cloud.ErrNotFound) {
		return autoscalerState{}
	}
	if err != nil {
		// One failed call must not make nodeweir refuse a working pool.
		if last := c.lastSeen(m.groupID()); last != nil && last.manager.Status.Autoscaler == url && isTransient(err) {
			return last.autoscaler
		}
		return autoscalerState{err: err}
	}
	if policy := autoscaler.AutoscalingPolicy; policy != nil && policy.Mode != "" {
		return autoscalerState{mode: policy.Mode}
	}
	return autoscalerState{mode: "ON"}
}

func (m *mig) redistributes() bool {
	return m.location.isRegion() && m.manager.UpdatePolicy.InstanceRedistributionType != "NONE"
}

// refusal names everything that would undo nodeweir's changes, in the order in which to fix it.
func (m *mig) refusal() condition.Condition {
	var messages, fixes []string
	add := func(message, fix string) { messages, fixes = append(messages, message), append(fixes, fix) }
	turnOff := "run: " + m.gcloud("update-autoscaling", "--mode=off")
	switch autoscaler := m.autoscaler; {
	case autoscaler.err != nil:
		add(fmt.Sprintf("a GCE autoscaler is attached to %s, and its mode cannot be read (%v)", m.name, autoscaler.err), "grant compute.autoscalers.get and "+turnOff)
	case autoscaler.mode != "" && autoscaler.mode != "OFF":
		add(fmt.Sprintf("a GCE autoscaler in mode %s also sets the size of %s", autoscaler.mode, m.name), turnOff)
	}
	if m.redistributes() {
		add(fmt.Sprintf("proactive redistribution would delete undrained nodes of %s to even out its zones", m.name),
			"run: "+m.gcloud("update", "--instance-redistribution-type=none"))
	}
	if messages == nil {
		return condition.Condition{}
	}
	return condition.New(condition.ManagedElsewhere, strings.Join(messages, "; also, "), strings.Join(fixes, "; then "))
}
