package talos

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/siderolabs/talos/pkg/machinery/constants"
	corev1 "k8s.io/api/core/v1"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/driver"
	"github.com/gitopsctl/gitopsctl/internal/kube/nodemeta"
	"github.com/gitopsctl/gitopsctl/internal/plan"
)

// labels plans what a worker cannot put on its own Node. It follows the nodes' other tasks, and amends them.
func (p *planner) labels() error {
	for _, r := range p.readings {
		if r.State != clusters.Present || r.controlPlane() {
			continue
		}
		switch r.state.Presence {
		case driver.Blank:
			p.labelAtJoin(r)
		case driver.Configured:
			if err := p.relabel(r); err != nil {
				return fmt.Errorf("compare %s: %w", r.Name, err)
			}
		}
	}
	return nil
}

// labelAtJoin makes the Node's taints part of its enrollment, so that few pods get there first.
func (p *planner) labelAtJoin(r *reading) {
	labeling := r.labeling(nodemeta.Decoration{})
	i := slices.IndexFunc(p.Tasks, func(t driver.Task) bool { return t.Node == r.Name && t.Traits().Joins })
	if i < 0 || labeling.Wanted.Empty() {
		return
	}
	task, complete := &p.Tasks[i], p.Tasks[i].Complete
	task.Changes = append(task.Changes, labeling.Joining(p.redactor)...)
	task.Complete = func(ctx context.Context, run driver.Run) error {
		if err := labeling.Apply(ctx, run, r.kubeName()); err != nil {
			return err
		}
		return complete(ctx, run)
	}
}

func (p *planner) relabel(r *reading) error {
	object := p.view.Nodes[r.kubeName()]
	if object == nil {
		return nil
	}
	leaving := r.stored.active.beyondKubelet().Without(r.wanted.beyondKubelet())
	labeling := r.labeling(leaving)
	step, err := labeling.Compare(object, p.redactor)
	claimed := !labeling.TakeOver(object.DeepCopy()).Empty()
	moves := !labeling.Wanted.Without(leaving).Equal(labeling.Wanted)
	if moves {
		p.Warn("a worker may not set its own taints, or a label such as node-role.kubernetes.io/worker; " +
			"they leave its config, and go through the Kubernetes API")
	}
	if err != nil || len(step.Changes) == 0 && !claimed && !moves {
		return err
	}

	task := driver.NodeTask(plan.Label, r.Name)
	task.Changes, task.Losses, task.Drift = step.Changes, step.Losses, step.Drift && !claimed
	if len(task.Changes) == 0 {
		task.Summary = "take its taints and role labels over from Talos"
	}
	// It goes after the node's other tasks, since Talos claims a key again for as long as its config names it.
	task.Before = r.state.Live
	for _, earlier := range p.Tasks {
		if earlier.Node == r.Name {
			task.Phase, task.Rank, task.Before = earlier.Phase, earlier.Rank, earlier.After
		}
	}
	task.After = task.Before
	task.Run = func(ctx context.Context, run driver.Run) error { return labeling.Apply(ctx, run, r.kubeName()) }
	p.Add(task)
	return nil
}

// labeling takes over from Talos the keys that the spec wants, and those that are leaving the node's config.
// Talos would try to remove each one that it still claims. The API server refuses that, and with it every
// other change that Talos makes to the Node.
func (n *node) labeling(leaving nodemeta.Decoration) driver.Labeling {
	wanted := nodemeta.ThroughAPI(n.driver.cluster, n.Node)
	keys := leaving.With(wanted).Without(n.rendered.beyondKubelet())
	return driver.Labeling{Wanted: wanted, TakeOver: func(object *corev1.Node) nodemeta.Decoration {
		return nodemeta.Decoration{
			Labels: endClaims(object, constants.AnnotationOwnedLabels, keys.Labels),
			Taints: endClaims(object, constants.AnnotationOwnedTaints, keys.Taints),
		}
	}}
}

// endClaims takes keys out of one of Talos's lists on a Node, and returns those that it held.
func endClaims(object *corev1.Node, annotation string, values map[string]string) map[string]string {
	var claims []string
	if json.Unmarshal([]byte(object.Annotations[annotation]), &claims) != nil {
		return nil
	}
	ended := map[string]string{}
	claims = slices.DeleteFunc(claims, func(key string) bool {
		value, ours := values[key]
		if ours {
			ended[key] = value
		}
		return ours
	})
	switch text, _ := json.Marshal(claims); {
	case len(ended) == 0:
	case len(claims) == 0:
		delete(object.Annotations, annotation)
	default:
		object.Annotations[annotation] = string(text)
	}
	return ended
}

// beyondKubelet returns the labels and taints of a config that a worker cannot set.
func (c *config) beyondKubelet() nodemeta.Decoration {
	var d nodemeta.Decoration
	// A config that a node has accepted, or that was rendered, has text in both.
	if labels := c.get("machine.nodeLabels"); labels != nil {
		_ = labels.Decode(&d.Labels)
	}
	if taints := c.get("machine.nodeTaints"); taints != nil {
		_ = taints.Decode(&d.Taints)
	}
	return d.BeyondKubelet()
}

// assumeLabels puts on the Node what the node's revision had us put there.
func (n *node) assumeLabels(object *corev1.Node) error {
	return nodemeta.ThroughAPI(n.driver.cluster, n.Node).PutOn(object, nodemeta.Decoration{})
}
