package talos

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/siderolabs/talos/pkg/machinery/api/common"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/driver"
	"github.com/gitopsctl/gitopsctl/internal/plan"
	"github.com/gitopsctl/gitopsctl/internal/talos/installer"
	"github.com/gitopsctl/gitopsctl/internal/talos/talosdoc"
	"github.com/gitopsctl/gitopsctl/internal/version"
)

// kubernetesMove is the range of versions that run, and the one they move to.
type kubernetesMove struct {
	moving                  bool
	lowest, highest, wanted version.Version
	removedAPIs             []plan.Loss
}

// tags returns a component's running and wanted version on a node. wanted is empty where the
// spec does not pin it. A config without the image runs what its kubelet reports.
func (p *planner) tags(r *reading, c talosdoc.Component) (live, wanted string) {
	live = installer.Parse(r.stored.active.text(c.Image)).Version
	wanted = installer.Parse(r.wanted.text(c.Image)).Version
	if object := p.view.Nodes[r.kubeName()]; live == "" && wanted != "" && object != nil {
		live = object.Status.NodeInfo.KubeletVersion
	}
	if !r.controlPlane() && c.Name != talosdoc.Kubelet {
		return "", ""
	}
	return live, wanted
}

func (p *planner) moves(r *reading, c talosdoc.Component) bool {
	live, wanted := p.tags(r, c)
	return wanted != "" && live != wanted
}

// planKubernetesMove finds the move, and judges it from the lowest version that runs.
func (p *planner) planKubernetesMove(ctx context.Context) {
	move := &p.kubernetes
	move.wanted = version.MustParse(p.cluster.Kubernetes.Version)
	var seen []version.Version
	for _, r := range p.running() {
		for _, c := range talosdoc.Components {
			live, _ := p.tags(r, c)
			move.moving = move.moving || r.State == clusters.Present && p.moves(r, c)
			if parsed, err := version.Parse(live); err == nil && r.stored.active.text(c.Disabled) != "true" {
				seen = append(seen, parsed)
			}
		}
	}
	if move.lowest, move.highest = move.wanted, move.wanted; !move.moving || len(seen) == 0 {
		return
	}
	move.lowest, move.highest = slices.MinFunc(seen, version.Compare), slices.MaxFunc(seen, version.Compare)

	skipped, skips := driver.SkippedMinor("Kubernetes", "kubernetes.version", move.lowest, move.wanted)
	downgrade := fmt.Sprintf("Kubernetes %s to %s is a downgrade", move.lowest, move.wanted)
	switch direction := move.wanted.CompareMinor(move.lowest); {
	case direction < 0:
		p.block(nil, "version-step", downgrade+", which Kubernetes does not support",
			"restore an etcd snapshot from before the upgrade instead")
	case move.wanted.Compare(move.lowest) < 0:
		p.Warn("%s", downgrade)
	case skips:
		p.Block(skipped)
	case direction > 0:
		move.removedAPIs = p.view.RemovedAPIs(ctx, move.wanted)
	}
	movers := make([]driver.Mover, len(p.readings))
	for i, r := range p.readings {
		movers[i] = driver.MoverOf(r.Node, r.kubeName(), r.state.Presence)
	}
	p.Block(p.view.Skew(move.lowest, move.wanted, move.wanted, movers)...)
}

// upgradesTalosLast picks an order in which each node always runs a supported pairing.
func (p *planner) upgradesTalosLast(r *reading, wanted release) bool {
	move := p.kubernetes
	runsAll := version.TalosRuns(wanted.version, move.lowest) && version.TalosRuns(wanted.version, move.highest)
	if !move.moving || runsAll || r.booted == wanted {
		return false
	}
	if !version.TalosRuns(r.booted.version, move.wanted) {
		clash := func(talos, kubernetes version.Version) string {
			return fmt.Sprintf("Talos %s does not run Kubernetes %s", talos.MinorString(), kubernetes.MinorString())
		}
		p.block(r, "version-pairing",
			"no order is supported: "+clash(wanted.version, move.lowest)+", and "+clash(r.booted.version, move.wanted),
			"move "+p.cluster.VersionField(r.Node)+
				" and kubernetes.version one minor at a time, in separate commits")
	}
	return true
}

// heldImages are the images that stay as they run until their turn.
func (p *planner) heldImages(r *reading) map[talosdoc.Path]string {
	held := map[talosdoc.Path]string{}
	for _, c := range talosdoc.Components {
		if !p.moves(r, c) {
			continue
		}
		image := r.stored.active.text(c.Image)
		// The new documents need an image, where the old fields could leave it to Talos.
		if live, _ := p.tags(r, c); image == "" && live != "" && r.wanted.documents.Home(c.Image) != c.Image {
			image = installer.Parse(r.wanted.text(c.Image)).Repository + ":" + live
		}
		held[c.Image] = image
	}
	return held
}

// moveKubernetes adds a task for each component that moves. The last one sends final, if
// that says the same, so that the node ends on the rendered bytes.
func (r *route) moveKubernetes(final *config) error {
	order := slices.Clone(talosdoc.Components)
	if r.kubernetes.highest.Compare(r.kubernetes.wanted) > 0 {
		// Taking back half an upgrade.
		slices.Reverse(order)
	}
	n := r.reading
	for rank, c := range order {
		if !r.moves(n, c) {
			continue
		}
		image := n.wanted.text(c.Image)
		next, err := r.at.config.with(map[talosdoc.Path]string{c.Image: image})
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
		adapt := func(task *driver.Task) {
			move := plan.Move{Component: c.Name, From: cmp.Or(live, "default"), To: wanted}
			task.Rank, task.Move, task.Minor = rank, move, driver.MinorOf(live, wanted, c.Name == talosdoc.APIServer)
			task.Summary = fmt.Sprintf("%s %s to %s", move.Component, move.From, move.To)
			task.Snapshot = r.kubernetes.lowest.Minor != r.kubernetes.wanted.Minor
			task.Losses = append(task.Losses, r.lostByMove(move)...)
			task.Prepare = inOrder(n.pullComponent(c, image), task.Prepare)
			if c.Name == talosdoc.Kubelet {
				task.Done = both(task.Done, n.kubeletReports(wanted))
			}
		}
		move := leg{action: plan.UpgradeKubernetes, to: condition{next, r.at.release}, adapt: adapt}
		if err := r.take(move); err != nil {
			return err
		}
	}
	return nil
}

func (p *planner) lostByMove(move plan.Move) (losses []plan.Loss) {
	from, fromErr := version.Parse(move.From)
	to, toErr := version.Parse(move.To)
	switch {
	case fromErr != nil || toErr != nil:
		return nil
	case move.Component == talosdoc.APIServer && to.CompareMinor(from) > 0:
		return p.kubernetes.removedAPIs
	}
	return driver.Downgraded("Kubernetes", from, to)
}

func (n *node) pullComponent(c talosdoc.Component, image string) driver.Stage {
	return func(ctx context.Context, run driver.Run) error {
		switch {
		case n.rendered.text(c.Disabled) == "true" || c.Name == talosdoc.Proxy:
			return nil
		case c.Name == talosdoc.Kubelet:
			return n.pull(ctx, run, common.ContainerdNamespace_NS_SYSTEM, image)
		default:
			return n.pull(ctx, run, common.ContainerdNamespace_NS_CRI, image)
		}
	}
}

func (n *node) kubeletReports(tag string) driver.Probe {
	return func(ctx context.Context) (string, error) {
		wanted, err := version.Parse(tag)
		if err != nil {
			return "", nil
		}
		nodes, _ := n.driver.kube.Nodes(ctx)
		if object := nodes[n.kubeName()]; object != nil {
			// An image's tag may have a suffix, such as -slim, that the kubelet does not report.
			live, err := version.Parse(object.Status.NodeInfo.KubeletVersion)
			if err == nil && live.Minor == wanted.Minor && live.Patch == wanted.Patch {
				return "", nil
			}
		}
		return fmt.Sprintf("the kubelet of %s to report %s", n.Name, tag), nil
	}
}

func both(first, second driver.Probe) driver.Probe {
	return func(ctx context.Context) (string, error) {
		if awaiting, err := first(ctx); awaiting != "" || err != nil {
			return awaiting, err
		}
		return second(ctx)
	}
}
