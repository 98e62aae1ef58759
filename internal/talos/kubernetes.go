package talos

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/siderolabs/talos/pkg/machinery/api/common"
	"github.com/siderolabs/talos/pkg/machinery/resources/k8s"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/driver"
	"github.com/gitopsctl/gitopsctl/internal/plan"
	"github.com/gitopsctl/gitopsctl/internal/talos/installer"
	"github.com/gitopsctl/gitopsctl/internal/talos/talosdoc"
	"github.com/gitopsctl/gitopsctl/internal/version"
)

// component is a part of Kubernetes whose version a node's config sets.
type component struct {
	name string
	// image and disabled are paths in the config.
	image, disabled talosdoc.Path
	// resource is the type whose version its static pod carries.
	resource string
}

// components are in the order of an upgrade, in which none ever leads the API servers.
var components = []component{
	{name: k8s.APIServerID, image: "cluster.apiServer.image", resource: k8s.APIServerConfigType},
	{name: k8s.ControllerManagerID, image: "cluster.controllerManager.image", disabled: "machine.controlPlane.controllerManager.disabled", resource: k8s.ControllerManagerConfigType},
	{name: k8s.SchedulerID, image: "cluster.scheduler.image", disabled: "machine.controlPlane.scheduler.disabled", resource: k8s.SchedulerConfigType},
	{name: "kube-proxy", image: "cluster.proxy.image", disabled: "cluster.proxy.disabled"},
	{name: "kubelet", image: "machine.kubelet.image"},
}

// kubernetesMove is the range of versions that run, and the one they move to.
type kubernetesMove struct {
	moving                  bool
	lowest, highest, wanted version.Version
}

// tags returns a component's running and wanted version on a node. wanted is empty where the
// spec does not pin it. A config without the image runs what its kubelet reports.
func (p *planner) tags(r *reading, c component) (live, wanted string) {
	live, wanted = installer.Parse(r.stored.active.text(c.image)).Version, installer.Parse(r.wanted.text(c.image)).Version
	if object := p.view.Nodes[r.kubeName()]; live == "" && wanted != "" && object != nil {
		live = object.Status.NodeInfo.KubeletVersion
	}
	if !r.controlPlane() && c.name != "kubelet" {
		return "", ""
	}
	return live, wanted
}

func (p *planner) moves(r *reading, c component) bool {
	live, wanted := p.tags(r, c)
	return wanted != "" && live != wanted
}

// planKubernetesMove finds the move, and judges it from the lowest version that runs.
func (p *planner) planKubernetesMove(ctx context.Context) {
	move := &p.kubernetes
	move.wanted = version.MustParse(p.cluster.Kubernetes.Version)
	var seen []version.Version
	for _, r := range p.running() {
		for _, c := range components {
			live, _ := p.tags(r, c)
			move.moving = move.moving || r.State == clusters.Present && p.moves(r, c)
			if parsed, err := version.Parse(live); err == nil && r.stored.active.text(c.disabled) != "true" {
				seen = append(seen, parsed)
			}
		}
	}
	if move.lowest, move.highest = move.wanted, move.wanted; !move.moving || len(seen) == 0 {
		return
	}
	move.lowest, move.highest = slices.MinFunc(seen, version.Compare), slices.MaxFunc(seen, version.Compare)

	switch distance := move.wanted.Minor - move.lowest.Minor; {
	case distance > 1:
		next := version.Version{Major: 1, Minor: move.lowest.Minor + 1}
		p.block(nil, "version-step", fmt.Sprintf("Kubernetes %s to %s skips a minor version", move.lowest, move.wanted),
			fmt.Sprintf("set kubernetes.version to the newest %s release first", next.MinorString()))
	case distance < 0:
		p.block(nil, "version-step", fmt.Sprintf("Kubernetes %s to %s is a downgrade, which Kubernetes does not support", move.lowest, move.wanted),
			"restore an etcd snapshot from before the upgrade instead")
	case distance == 1:
		p.warnOfRemovedAPIs(ctx)
		for _, r := range p.readings {
			if r.controlPlane() && r.State == clusters.Paused {
				p.block(r, "version-skew", fmt.Sprintf("%s is paused, so its API server would fall behind the kubelets", r.Name),
					"set its state to present or absent first")
			}
		}
	}
}

// upgradesTalosLast picks an order in which each node always runs a supported pairing.
func (p *planner) upgradesTalosLast(r *reading, wanted release) bool {
	move := p.kubernetes
	if !move.moving || version.TalosRuns(wanted.version, move.lowest) && version.TalosRuns(wanted.version, move.highest) {
		return false
	}
	if r.booted == wanted {
		return false
	}
	if !version.TalosRuns(r.booted.version, move.wanted) {
		p.block(r, "version-pairing",
			fmt.Sprintf("no order is supported: Talos %s does not run Kubernetes %s, and Talos %s does not run Kubernetes %s",
				wanted.version.MinorString(), move.lowest.MinorString(), r.booted.version.MinorString(), move.wanted.MinorString()),
			"move talos.version and kubernetes.version one minor at a time, in separate commits")
	}
	return true
}

// heldImages are the images that stay as they run until their turn.
func (p *planner) heldImages(r *reading) map[talosdoc.Path]string {
	held := map[talosdoc.Path]string{}
	for _, c := range components {
		if p.moves(r, c) {
			held[c.image] = r.stored.active.text(c.image)
		}
	}
	return held
}

// moveKubernetes adds a task for each component that moves. The last one sends final, if
// that says the same, so that the node ends on the rendered bytes.
func (r *route) moveKubernetes(final *config) error {
	order := slices.Clone(components)
	if r.kubernetes.highest.Compare(r.kubernetes.wanted) > 0 {
		// Taking back half an upgrade.
		slices.Reverse(order)
	}
	n := r.reading
	for rank, c := range order {
		if !r.moves(n, c) {
			continue
		}
		image := n.wanted.text(c.image)
		next, err := r.at.config.with(map[talosdoc.Path]string{c.image: image})
		if err != nil {
			return err
		}
		if final != nil && next.digest == final.digest {
			next = final
		}
		live, wanted := r.tags(n, c)
		if !n.controlPlane() && n.state.Health.Problem != "" && r.kubernetes.lowest.Minor == r.kubernetes.wanted.Minor {
			// Within a minor no order is needed, and every other step would wait for this node.
			rank = -1
		}
		err = r.step(condition{next, r.at.release}, driver.Kubernetes, rank, func(task *driver.Task) {
			task.Action, task.Summary = plan.UpgradeKubernetes, fmt.Sprintf("%s %s to %s", c.name, cmp.Or(live, "default"), wanted)
			task.Move = plan.Move{Component: c.name, From: cmp.Or(live, "default"), To: wanted}
			task.Snapshot = r.kubernetes.lowest.Minor != r.kubernetes.wanted.Minor
			task.Prepare = n.prepareComponent(c, image)
			if c.name == "kubelet" {
				task.Done = both(task.Done, n.kubeletReports(wanted))
			}
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func (n *node) prepareComponent(c component, image string) func(context.Context, driver.Run) error {
	return func(ctx context.Context, run driver.Run) error {
		if err := setSystemManifestsDue(ctx, run, true); err != nil {
			run.Say("Talos's own manifests may stay as they are: " + err.Error())
		}
		switch {
		case n.wanted.text(c.disabled) == "true" || c.name == "kube-proxy":
			return nil
		case c.name == "kubelet":
			return n.pull(ctx, run, common.ContainerdNamespace_NS_SYSTEM, image)
		default:
			return n.pull(ctx, run, common.ContainerdNamespace_NS_CRI, image)
		}
	}
}

func (n *node) kubeletReports(tag string) driver.Probe {
	return func(ctx context.Context, _ driver.Run) (string, error) {
		wanted, err := version.Parse(tag)
		if err != nil {
			return "", nil
		}
		nodes, _ := n.driver.kube.Nodes(ctx)
		if object := nodes[n.kubeName()]; object != nil {
			// An image's tag may have a suffix, such as -slim, that the kubelet does not report.
			if live, err := version.Parse(object.Status.NodeInfo.KubeletVersion); err == nil && live.Minor == wanted.Minor && live.Patch == wanted.Patch {
				return "", nil
			}
		}
		return fmt.Sprintf("the kubelet of %s to report %s", n.Name, tag), nil
	}
}

func both(first, second driver.Probe) driver.Probe {
	return func(ctx context.Context, run driver.Run) (string, error) {
		if awaiting, err := first(ctx, run); awaiting != "" || err != nil {
			return awaiting, err
		}
		return second(ctx, run)
	}
}
