package addons

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/addons/cilium"
	"github.com/gitopsctl/gitopsctl/internal/addons/gateway"
	"github.com/gitopsctl/gitopsctl/internal/driver"
	"github.com/gitopsctl/gitopsctl/internal/kube"
	"github.com/gitopsctl/gitopsctl/internal/kube/objects"
	"github.com/gitopsctl/gitopsctl/internal/plan"
	"github.com/gitopsctl/gitopsctl/internal/plan/confdiff"
	"github.com/gitopsctl/gitopsctl/internal/plan/redact"
	"github.com/gitopsctl/gitopsctl/internal/version"
)

// ciliumName is the target of Cilium's steps.
const ciliumName = "cilium"

// The chart's workloads.
const (
	agentsName   = "cilium"
	envoyName    = "cilium-envoy"
	operatorName = "cilium-operator"
)

// ciliumState is what a cluster has of Cilium. Each part may be missing.
type ciliumState struct {
	// newest is the release's last revision, and running the last one that was deployed, or else newest.
	newest, running *cilium.Release
	agents          *appsv1.DaemonSet
	jobs            []batchv1.Job
}

func (p *planner) observeCilium(ctx context.Context) (ciliumState, error) {
	if p.cluster.Cilium == nil || p.view.Kube == nil {
		return ciliumState{}, nil
	}
	return readCilium(ctx, p.view.Kube)
}

func readCilium(ctx context.Context, k *kube.Client) (state ciliumState, err error) {
	// Jobs are read first: one that is seen finished has already written its release.
	jobs, err := k.Typed.BatchV1().Jobs(cilium.Namespace).List(ctx, metav1.ListOptions{LabelSelector: cilium.JobLabel})
	if err != nil {
		return state, fmt.Errorf("list Cilium's Jobs: %w", err)
	}
	state.jobs = jobs.Items
	current := metav1.ListOptions{LabelSelector: cilium.ReleaseSelector + ",status!=superseded"}
	secrets, err := k.Typed.CoreV1().Secrets(cilium.Namespace).List(ctx, current)
	if err != nil {
		return state, fmt.Errorf("read Cilium's Helm release: %w", err)
	}
	for i := range secrets.Items {
		release, err := cilium.DecodeRelease(&secrets.Items[i])
		if err != nil {
			return state, err
		}
		if state.newest == nil || release.Revision > state.newest.Revision {
			state.newest = release
		}
		if release.Status == cilium.Deployed && (state.running == nil || release.Revision > state.running.Revision) {
			state.running = release
		}
	}
	if state.running == nil {
		state.running = state.newest
	}
	state.agents, err = orNil(k.Typed.AppsV1().DaemonSets(cilium.Namespace).Get(ctx, agentsName, metav1.GetOptions{}))
	return state, err
}

func orNil[T any](object *T, err error) (*T, error) {
	if apierrors.IsNotFound(err) {
		return nil, nil
	}
	return object, err
}

// pending is true while Helm would refuse both verbs.
func (s ciliumState) pending() bool {
	return s.newest != nil && s.newest.Status != cilium.Deployed && s.newest.Status != cilium.Failed
}

// busy names a Job of ours that may still write the release. Once there is a release, the
// bootstrap Job's retries can only fail.
func (s ciliumState) busy() string {
	for _, job := range s.jobs {
		harmless := job.Name == cilium.BootstrapName && s.newest != nil && s.newest.Status != "pending-install"
		if jobOutcome(&job) == "" && !harmless {
			return job.Name
		}
	}
	return ""
}

func (s ciliumState) digest() string {
	if s.newest == nil {
		return ""
	}
	return objects.Digest([]any{s.newest.Revision, s.newest.Status, s.newest.Version, s.newest.Values})
}

// ciliumGoal is the release that the spec asks for.
type ciliumGoal struct {
	version version.Version
	values  cilium.Values
}

func goalOf(c *clusters.Cluster) (goal ciliumGoal, err error) {
	if goal.version, err = version.Parse(c.Cilium.Version); err != nil {
		return goal, fmt.Errorf("cilium.version: %w", err)
	}
	goal.values, err = cilium.ValuesOf(c)
	return goal, err
}

func (g ciliumGoal) digest() string { return objects.Digest([]any{g.version, g.values}) }

func (g ciliumGoal) releasedAs(r *cilium.Release) bool {
	return r != nil && r.Status == cilium.Deployed && r.Version == g.version && reflect.DeepEqual(r.Values, g.values)
}

// runBy reports whether the agents exist and have the goal's image, as far as the values let us know it.
func (g ciliumGoal) runBy(agents *appsv1.DaemonSet) bool {
	if agents == nil || g.values.Text("image.tag")+g.values.Text("image.override") != "" {
		return agents != nil
	}
	image, _, _ := strings.Cut(agents.Spec.Template.Spec.Containers[0].Image, "@")
	return strings.HasSuffix(image, ":"+g.version.String())
}

// handsOffCilium is true once "sync: bootstrap" has done its part.
func (p *planner) handsOffCilium(live ciliumState) bool {
	deployed := live.running != nil && live.running.Status == cilium.Deployed
	withoutHelm := live.newest == nil && live.agents != nil
	return p.cluster.Cilium.Sync == clusters.Bootstrap && (deployed || withoutHelm)
}

func (p *planner) planCilium(ctx context.Context, live ciliumState) error {
	if p.cluster.Cilium == nil {
		return nil
	}
	goal, err := goalOf(p.cluster)
	if err != nil {
		return err
	}
	if why := cilium.WhyFamiliesDiffer(p.cluster, live.running, goal.values); why != "" {
		p.Warn("%s", why)
	}
	if p.handsOffCilium(live) {
		p.checkPairing(live, nil)
		p.checkWayToAPI(live.running)
		return nil
	}
	p.checkPairing(live, &goal)
	p.checkRelease(live)
	if err := errors.Join(p.checkHelmCharts(ctx), p.checkValues(live, goal)); err != nil {
		return err
	}

	recorded, digest := p.view.Record.Manifests[ciliumEntry].Digest, p.view.Key(goal.digest())
	step := ciliumStep(live.running, goal, p.redactor)
	// Helm's record alone does not show that somebody has edited or deleted the agents.
	repair := recorded != "" && goal.releasedAs(live.newest) && !goal.runBy(live.agents)
	switch {
	case repair:
		step.Summary += ": restore the DaemonSet " + agentsName
	case live.busy() != "":
		step.Summary += ", once the Job " + live.busy() + " has finished"
	case goal.releasedAs(live.newest) && recorded != begun:
		p.InSync = append(p.InSync, func(record *kube.Record) {
			// An empty apply holds no Lease, so another run may have begun since.
			if record.Manifests[ciliumEntry].Digest == recorded {
				inventories(record.Manifests).setDigest(ciliumEntry, digest)
			}
		})
		return nil
	case goal.releasedAs(live.newest):
		step.Summary += ": wait until it has rolled out"
	case live.newest != nil && live.newest.Status == cilium.Failed:
		step.Summary += fmt.Sprintf(", after revision %d failed", live.newest.Revision)
	}
	step.Drift = recorded == digest || p.releasedByAnother(live.running, recorded)
	if recorded == "" && live.running != nil && len(step.Changes) > 0 {
		step.Losses = []plan.Loss{{
			Kind: plan.LostHandEdit, Target: "Cilium",
			Why: "its Helm release differs from the spec, and nothing shows that git ever held it",
		}}
	}
	task := p.ciliumTask(step, live.running, goal)
	task.Before, task.After = live.digest(), goal.digest()
	task.Check = p.in(func(ctx context.Context, in session) error { return p.ciliumUnmoved(ctx, in, live) })
	task.Run = p.in(func(ctx context.Context, in session) error { return p.runCilium(ctx, in, live, goal, repair) })
	diagnosing(&task, ciliumWorkload("DaemonSet", agentsName), ciliumWorkload("DaemonSet", envoyName),
		ciliumWorkload("Deployment", operatorName))
	p.add(task)
	return nil
}

// ciliumTask judges the way from the running release, which is nil before the first install.
func (p *planner) ciliumTask(step plan.Step, running *cilium.Release, goal ciliumGoal) driver.Task {
	task := driver.ClusterTask(step)
	if running == nil {
		return task
	}
	if goal.version.CompareMinor(running.Version) < 0 {
		task.Losses = append(task.Losses, plan.Loss{
			Kind: plan.Downgrade, Target: "Cilium " + cilium.Chart(running.Version),
			Why: cilium.Chart(goal.version) + " may not read the resources and the state that it has written",
		})
	}
	if running.Values.UsesGateway() && !goal.values.UsesGateway() {
		task.Losses = append(task.Losses, plan.Loss{
			Kind: plan.LostCapability, Target: "Gateway API", Why: "Cilium stops serving every Gateway and route",
		})
	}
	if rewires := cilium.Rewires(running.Values, goal.values); rewires != "" {
		p.Warn("%s", rewires)
		task.NeedsPerson = p.redactor.Text(rewires)
	}
	if skip := cilium.Skip(running.Version, goal.version); skip != "" {
		p.Block(plan.Blocker{
			Name: "cilium-version-step", Target: ciliumName, Message: skip,
			Hint: "Cilium moves one minor at a time, from that minor's latest patch",
		})
	}
	return task
}

// releasedByAnother reports whether the release has been replaced or removed since we last worked on one.
func (p *planner) releasedByAnother(running *cilium.Release, recorded string) bool {
	switch recorded {
	case "":
		return false
	case begun:
		passing := p.view.Record.Manifests[ciliumEntry].Passing
		return running != nil && len(passing) > 0 && !slices.Contains(passing, p.releaseKey(running))
	}
	return running == nil || recorded != p.releaseKey(running)
}

func (p *planner) releaseKey(r *cilium.Release) string {
	return p.view.Key(ciliumGoal{r.Version, r.Values}.digest())
}

// beginCilium notes the releases that the step may leave if it fails, so that a mend by hand still shows as drift.
func (p *planner) beginCilium(all inventories, planned ciliumState, goal ciliumGoal) {
	passing := append(all[ciliumEntry].Passing, p.view.Key(goal.digest()))
	if planned.running != nil {
		passing = append(passing, p.releaseKey(planned.running))
	}
	slices.Sort(passing)
	all[ciliumEntry] = kube.Inventory{Digest: begun, Passing: slices.Compact(passing)}
}

func (p *planner) ciliumUnmoved(ctx context.Context, in session, planned ciliumState) error {
	if p.view.Kube == nil || planned.busy() != "" {
		return nil
	}
	return in.retry(ctx, func(ctx context.Context, k *kube.Client) error {
		now, err := readCilium(ctx, k)
		if err == nil && now.digest() != planned.digest() {
			return errors.New("the Helm release cilium has changed since the plan: plan again")
		}
		return err
	})
}

func (p *planner) checkRelease(live ciliumState) {
	if live.agents != nil {
		owner := objects.OwnerOf(live.agents, nil)
		if live.newest == nil && (owner.Tool == "" || owner.Tool == objects.Helm) {
			owner = objects.Owner{Tool: "something other than the Helm release kube-system/cilium", Unit: owner.Unit}
		}
		if owner.Tool != "" && owner.Tool != objects.Helm {
			p.Block(plan.Blocker{
				Name: "other-owner", Target: ciliumName, Message: owner.String() + " owns DaemonSet/kube-system/cilium",
				Hint: `give cilium "sync: bootstrap" to leave it to its owner`,
			})
		}
	}
	if live.pending() && live.busy() == "" {
		p.Block(plan.Blocker{
			Name: "cilium-pending", Target: ciliumName, Final: true,
			Message: fmt.Sprintf("revision %d of Cilium's Helm release is %s, so Helm takes no other operation",
				live.newest.Revision, live.newest.Status),
			Hint: `if no helm or cilium command is still running, run "helm -n kube-system rollback cilium", ` +
				`or drop the revision with "kubectl -n kube-system delete secret ` + live.newest.Secret +
				`"; then plan again`,
		})
	}
}

// checkPairing judges the Cilium that will run on the bundle, and the one that runs on it in
// between, since the CRDs come first. goal is nil when Cilium is not ours to change.
func (p *planner) checkPairing(live ciliumState, goal *ciliumGoal) {
	var wanted []*unstructured.Unstructured
	changing := false
	for _, s := range p.sources {
		if _, has := gateway.Newest(s.wanted); has && !s.installsOnce() {
			wanted, changing = append(wanted, s.wanted...), changing || s.changesCRDs()
		}
	}
	if bundle, has := gateway.Newest(wanted); has {
		p.checkClash(bundle, changing, live.running, goal)
	}
}

func (p *planner) checkClash(bundle gateway.Bundle, changing bool, running *cilium.Release, goal *ciliumGoal) {
	clash := ""
	if goal != nil && goal.values.UsesGateway() {
		clash = cilium.Clash(goal.version, bundle)
	}
	if clash == "" && changing && running != nil && running.Values.UsesGateway() {
		clash = cilium.Clash(running.Version, bundle)
	}
	switch {
	case clash == "":
	case p.cluster.GatewayAPI != nil && p.cluster.GatewayAPI.IgnoreCompatibility:
		p.Warn("%s; %s", clash, cilium.SafeOrder)
	default:
		p.Block(plan.Blocker{Name: "cilium-gateway-api", Target: ciliumName, Message: clash,
			Hint: cilium.SafeOrder + ". gatewayAPI.ignoreCompatibility: true makes this a warning"})
	}
}

// restartsOperator reports whether a running operator will have missed CRDs: it looks only as it starts.
func (p *planner) restartsOperator(live ciliumState) bool {
	if live.running == nil {
		return false
	}
	changes := slices.ContainsFunc(p.sources, func(s *source) bool { return s.isGateway() && s.changesCRDs() })
	if !p.handsOffCilium(live) {
		return changes || p.view.Record.Manifests[restartEntry].Digest == begun
	}
	if changes {
		p.Warn(`Cilium has "sync: bootstrap", so restart its operator yourself once the Gateway API CRDs are applied`)
	}
	return false
}

// ciliumStep shows the version and the changed values, by key. running is nil before the first install.
func ciliumStep(running *cilium.Release, goal ciliumGoal, r *redact.Redactor) plan.Step {
	chart := cilium.Chart(goal.version)
	step := plan.Step{Action: plan.Upgrade, Target: ciliumName, Summary: "Cilium " + chart}
	old := cilium.Values{}
	switch {
	case running == nil:
		step.Action = plan.Install
		step.Changes = []plan.Change{{Op: plan.Added, Path: "cilium.version", After: chart}}
	case running.Version != goal.version:
		step.Summary = fmt.Sprintf("Cilium %s to %s", cilium.Chart(running.Version), chart)
		step.Changes = []plan.Change{plan.NewChange("cilium.version", cilium.Chart(running.Version), chart)}
		fallthrough
	default:
		old = running.Values
	}
	values := confdiff.Values("cilium.values", map[string]any(old), map[string]any(goal.values), r)
	step.Changes = append(step.Changes, values...)
	return step
}
