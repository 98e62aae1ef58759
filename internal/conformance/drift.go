package conformance

import (
	"context"
	"errors"
	"fmt"

	machineapi "github.com/siderolabs/talos/pkg/machinery/api/machine"
	"github.com/siderolabs/talos/pkg/machinery/client"
	clientconfig "github.com/siderolabs/talos/pkg/machinery/client/config"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/talos"
	"github.com/gitopsctl/gitopsctl/internal/talos/talosdoc"
	"github.com/gitopsctl/gitopsctl/internal/yaml/yamlnode"
)

// drift changes one node's label behind git's back, in the place where its distribution keeps it.
func (r *run) drift(ctx context.Context) error {
	edit := r.editNodeObject
	if r.cluster.Talos != nil {
		edit = r.editTalosConfig
	}
	if err := edit(ctx); err != nil {
		return fmt.Errorf("edit a node by hand: %w", err)
	}
	p, err := r.plan(ctx)
	if err != nil {
		return err
	}
	if drifted := p.DriftedTargets(); len(drifted) != 1 || len(p.Steps) != 1 {
		return fmt.Errorf("one node was edited, and the plan has %d steps, with drift on %v", len(p.Steps), drifted)
	}
	if err := r.apply(ctx, "--plan", p.ID); err != nil {
		return err
	}
	return r.everyNode(ctx, lacksOurs)
}

func (r *run) editNodeObject(ctx context.Context) error {
	patch := fmt.Appendf(nil, `{"metadata": {"labels": {%q: "hand"}}}`, ownKey)
	return r.awaitNodes(ctx, func(nodes []corev1.Node) error {
		_, err := r.kube.CoreV1().Nodes().Patch(ctx, nodes[0].Name, types.MergePatchType, patch, metav1.PatchOptions{})
		return err
	})
}

// editTalosConfig sends a control plane another config, as talosctl apply-config would.
func (r *run) editTalosConfig(ctx context.Context) error {
	var node clusters.Node
	for _, node = range r.cluster.Nodes {
		if node.Role == clusters.ControlPlane {
			break
		}
	}
	text, err := r.gitopsctl(ctx, "talosconfig", r.Cluster, "--ttl", "10m")
	if err != nil {
		return err
	}
	credentials, err := clientconfig.FromString(text)
	if err != nil {
		return errors.New("gitopsctl printed no talosconfig")
	}
	machine, err := client.New(ctx, client.WithConfig(credentials), client.WithEndpoints(node.Address))
	if err != nil {
		return err
	}
	defer func() { _ = machine.Close() }()
	ctx, cancel := context.WithTimeout(ctx, r.cluster.Rollout.NodeTimeout)
	defer cancel()
	config, err := relabelled(ctx, machine)
	if err != nil {
		return err
	}
	_, err = machine.ApplyConfiguration(ctx,
		&machineapi.ApplyConfigurationRequest{Data: config, Mode: machineapi.ApplyConfigurationRequest_NO_REBOOT})
	if err != nil {
		// A refusal may quote the config.
		return fmt.Errorf("%s did not take the config (%s)", node.Name, client.StatusCode(err))
	}
	return nil
}

// relabelled returns a node's own config with another value for the run's label. A rendered one would not do: it lacks
// what a running cluster keeps to read its stored Secrets.
func relabelled(ctx context.Context, node *client.Client) ([]byte, error) {
	active, err := talos.ReadConfig(ctx, node)
	if err != nil {
		return nil, err
	}
	config, err := talosdoc.Parse(active)
	if err != nil {
		return nil, err
	}
	home := config.Home("machine.nodeLabels")
	labels := talosdoc.Over(yamlnode.At(yamlnode.String("hand"), ownKey), config.Get(home))
	return config.With(home, labels).Encode()
}
