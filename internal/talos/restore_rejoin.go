package talos

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	machineapi "github.com/siderolabs/talos/pkg/machinery/api/machine"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/datastore"
	"github.com/gitopsctl/gitopsctl/internal/driver"
	"github.com/gitopsctl/gitopsctl/internal/kube"
	"github.com/gitopsctl/gitopsctl/internal/kube/nodemeta"
	"github.com/gitopsctl/gitopsctl/internal/parallel"
	"github.com/gitopsctl/gitopsctl/internal/plan"
	"github.com/gitopsctl/gitopsctl/internal/version"
)

// silenceTimeout is how long a kubelet that the spec does not list is given to renew its Lease.
const silenceTimeout = time.Minute

// noLabels says that no label or taint is leaving a node's config.
var noLabels nodemeta.Decoration

func (x *restorer) planRejoin(disks []etcdDisk) {
	var names []string
	for _, r := range x.planes {
		names = append(names, r.Name)
	}
	task := driver.ClusterTask(plan.Step{
		Action: plan.Rejoin, Target: strings.Join(names, ", "),
		Summary: "wait until each votes and serves the API, and delete former bootstrap tokens",
	})
	task.Reboot = x.planRestarts(&task, disks)
	task.Run = func(ctx context.Context, run driver.Run) error {
		// They join one at a time, so each has the whole timeout.
		for voters := range x.planes {
			if err := run.Repeat(ctx, func(ctx context.Context) (string, error) {
				return x.gatherVoters(ctx, run, voters+1)
			}); err != nil {
				return err
			}
		}
		if err := run.Await(ctx, x.cluster.Rollout.NodeTimeout, x.awaitedServer); err != nil {
			return err
		}
		return driver.Persist(ctx, run, x.mendTokens)
	}
	x.Add(task)
}

// gatherVoters awaits that many healthy members, and clears away what keeps a control plane from joining.
func (x *restorer) gatherVoters(ctx context.Context, run driver.Run, count int) (awaiting string, _ error) {
	disks := readEtcdDisks(ctx, x.planes)
	for _, d := range disks {
		if d.gaveUp() {
			if err := x.restart(ctx, run, d); err != nil {
				return "", err
			}
		}
	}
	listed := x.restoredView(ctx).members
	for _, member := range listed {
		if x.isLeftover(ctx, member, disks) {
			gone := driver.Member{ID: member.GetId(), Node: "the member " + memberID(member.GetId())}
			return gone.Node + " to leave etcd", x.removeMember(ctx, run, gone)
		}
	}
	for i, view := range parallel.Read(x.planes, func(r *reading) etcdView { return r.viewEtcd(ctx) }) {
		isListed := func(m *machineapi.EtcdMember) bool { return m.GetId() == view.status.GetMemberId() }
		if view.healthy && slices.ContainsFunc(listed, isListed) {
			count--
		} else if awaiting == "" {
			awaiting = fmt.Sprintf("%s to vote in etcd (%s)", view.node.Name, disks[i])
		}
	}
	if count <= 0 {
		return "", nil
	}
	return awaiting, nil
}

// isLeftover reports whether a member is that of a machine which has gone since it joined, or has forgotten it.
func (x *restorer) isLeftover(ctx context.Context, member *machineapi.EtcdMember, disks []etcdDisk) bool {
	owner := x.nodeOfMember(member)
	if owner == nil {
		return slices.ContainsFunc(x.readings, func(r *reading) bool {
			return x.plane(r.Name) == nil && r.controlPlane() && nodeOf(member, []etcdView{{node: r.node}}) != nil
		})
	}
	d := disks[slices.IndexFunc(disks, func(d etcdDisk) bool { return d.node == owner })]
	if !neverStarted(member) || !d.empty() || owner.startsEtcd(ctx) {
		return false
	}
	// A control plane starts its member moments after it has added it, unless it has rebooted in between.
	if _, seen := x.unstarted[member.GetId()]; !seen {
		x.unstarted[member.GetId()] = time.Now()
	}
	return time.Since(x.unstarted[member.GetId()]) > min(recoveryGrace, x.cluster.Rollout.NodeTimeout/3)
}

func (x *restorer) awaitedServer(ctx context.Context) (string, error) {
	for _, r := range x.planes {
		ctx, cancel := context.WithTimeout(ctx, readTimeout)
		err := x.network.ServerReady(ctx, x.kube, r.apiServer(r.address()))
		cancel()
		// Behind a firewall, the calls that follow show that some API server is ready.
		if err != nil && !isDropped(err) {
			return fmt.Sprintf("the API server of %s (%v)", r.Name, err), nil
		}
	}
	return "", nil
}

// talosTokenGroup is what Talos gives the token that it makes of cluster.token.
const talosTokenGroup = "system:bootstrappers:nodes"

// mendTokens leaves valid only those of Talos's bootstrap tokens that a node runs on. Talos neither deletes nor
// updates one, and none expires.
func (x *restorer) mendTokens(ctx context.Context, c *kube.Client) error {
	inUse := map[string]string{}
	for _, r := range slices.Concat(x.running(), x.planes) {
		id, secret := r.throughRestore().config.bootstrapToken()
		inUse[tokenSecretPrefix+id] = secret
	}
	secrets := c.Typed.CoreV1().Secrets(metav1.NamespaceSystem)
	var tokens []corev1.Secret
	for _, id := range x.held.tokenIDs {
		token, err := secrets.Get(ctx, tokenSecretPrefix+id, metav1.GetOptions{})
		if err == nil {
			tokens = append(tokens, *token)
		} else if !apierrors.IsNotFound(err) {
			return err
		}
	}
	for _, token := range tokens {
		var err error
		secret, used := inUse[token.Name]
		if used && token.Data != nil && string(token.Data["token-secret"]) != secret {
			token.Data["token-secret"] = []byte(secret)
			_, err = secrets.Update(ctx, &token, metav1.UpdateOptions{})
		} else if isSuperseded(token, tokens, inUse) {
			err = secrets.Delete(ctx, token.Name, metav1.DeleteOptions{})
		}
		if err != nil && !apierrors.IsNotFound(err) {
			return err
		}
	}
	return nil
}

// isSuperseded spares a token that someone has made beside the one in use, which is newer than that.
func isSuperseded(token corev1.Secret, all []corev1.Secret, inUse map[string]string) bool {
	_, used := inUse[token.Name]
	likeTaloss := string(token.Data["auth-extra-groups"]) == talosTokenGroup && len(token.Data["expiration"]) == 0
	return !used && likeTaloss && !slices.ContainsFunc(all, func(other corev1.Secret) bool {
		_, used := inUse[other.Name]
		return used && other.CreationTimestamp.Before(&token.CreationTimestamp)
	})
}

// planWorkers reboots the workers. etcd's revision has gone back, so a kubelet or a pod that kept running would hold
// on to objects from the lost time.
func (x *restorer) planWorkers(ctx context.Context) {
	var blank []*reading
	for _, r := range x.readings {
		switch {
		case r.controlPlane() || r.State == clusters.Absent:
		case r.State == clusters.Paused:
			x.Warn("%s is paused, so it is not rebooted, and may keep pods from after the snapshot until it is", r.Name)
		case r.state.Presence == driver.Blank:
			blank = append(blank, r)
		case r.state.Presence == driver.Configured:
			task := x.rebootOf(r)
			task.Drain, task.Complete = false, r.relabelRestored
			task.Summary = "forget what came after the snapshot, and get the spec's labels and taints"
			x.Add(task)
		}
	}
	x.planEnrollments(ctx, blank)
}

// awaitNodes waits for the Nodes to show their machines' present boots, since the snapshot's are Ready too. A cluster
// whose network was broken in the snapshot is mended by an apply, so this is no reason to fail.
func (d *Driver) awaitNodes(ctx context.Context, run driver.Run, readings []*reading, ready bool) bool {
	err := run.Await(ctx, d.cluster.Rollout.NodeTimeout, driver.OverKube(run.Kube,
		func(ctx context.Context, c *kube.Client) (string, error) {
			for _, r := range readings {
				object, err := c.Typed.CoreV1().Nodes().Get(ctx, r.kubeName(), metav1.GetOptions{})
				if err != nil && !apierrors.IsNotFound(err) {
					return "", err
				}
				switch health := r.health(ctx, false); {
				case err != nil || !health.Reachable || object.Status.NodeInfo.BootID != health.Boot:
					return "the Node " + r.Name + " to register", nil
				case ready && health.Problem != "":
					return fmt.Sprintf("%s to be healthy (%s)", r.Name, health.Problem), nil
				}
			}
			return "", nil
		}))
	if err != nil && ctx.Err() == nil {
		run.Say("going on: " + err.Error())
	}
	return err == nil
}

// relabelRestored gives a worker's Node what the worker cannot set itself, and the snapshot has from its own day.
func (r *reading) relabelRestored(ctx context.Context, run driver.Run) error {
	if !r.driver.awaitNodes(ctx, run, []*reading{r}, false) {
		return context.Cause(ctx)
	}
	return r.labeling(noLabels).Apply(ctx, run, r.kubeName())
}

func (x *restorer) planNodes() {
	task := driver.ClusterTask(plan.Step{
		Action: plan.Wait, Target: "nodes",
		Summary: "until they are Ready, and delete the Nodes of machines that are gone",
	})
	due := x.upgradedSince()
	if due {
		task.Summary += "; sync kube-proxy, CoreDNS and flannel, which are from before an upgrade"
	}
	task.Run = func(ctx context.Context, run driver.Run) error {
		awaited := slices.Clone(x.planes)
		for _, r := range x.readings {
			_, enrolled := x.installers[r.Name]
			if r.controlPlane() || r.State != clusters.Present || r.state.Presence != driver.Configured && !enrolled {
				continue
			}
			awaited = append(awaited, r)
		}
		x.awaitNodes(ctx, run, awaited, true)
		if err := x.deleteGoneNodes(ctx, run); err != nil {
			return err
		}
		if due {
			// It stops at a hand edit, which the next plan then shows.
			if err := x.syncSystemManifests(ctx, run, nil); err == nil {
				due = false
			} else if ctx.Err() == nil {
				run.Say("Talos's own manifests are left to the next apply: " + err.Error())
			}
		}
		return driver.Persist(ctx, run, func(ctx context.Context, c *kube.Client) error {
			return x.mendRecord(ctx, c, due)
		})
	}
	x.Add(task)
}

// deleteGoneNodes deletes the Nodes that the spec has as absent, and those that it does not list and whose kubelets
// stay silent. A kubelet that runs registers only when it starts.
func (x *restorer) deleteGoneNodes(ctx context.Context, run driver.Run) error {
	var objects map[string]*corev1.Node
	if err := driver.Persist(ctx, run, func(ctx context.Context, c *kube.Client) (err error) {
		objects, err = c.Nodes(ctx)
		return err
	}); err != nil {
		return err
	}
	var gone []string
	for _, r := range x.readings {
		if r.State != clusters.Absent || r.state.Presence == driver.Configured {
			delete(objects, r.kubeName())
		}
	}
	for _, r := range x.readings {
		if objects[r.kubeName()] != nil {
			gone = append(gone, r.kubeName())
			delete(objects, r.kubeName())
		}
	}
	silent, err := x.silentKubelets(ctx, run, slices.Sorted(maps.Keys(objects)))
	if err != nil {
		return err
	}
	for _, name := range append(gone, silent...) {
		run.Say("deleting the Node " + name)
		if err := driver.Persist(ctx, run, func(ctx context.Context, c *kube.Client) error {
			return c.DeleteNode(ctx, name)
		}); err != nil {
			return err
		}
	}
	return nil
}

// silentKubelets compares each Lease with itself, since its time is from another clock than ours.
func (x *restorer) silentKubelets(ctx context.Context, run driver.Run, names []string) ([]string, error) {
	if len(names) == 0 {
		return nil, nil
	}
	first, since := map[string]string{}, time.Now()
	watch := func(ctx context.Context, c *kube.Client) (string, error) {
		for _, name := range slices.Clone(names) {
			renewed := ""
			lease, err := c.Typed.CoordinationV1().Leases(corev1.NamespaceNodeLease).Get(ctx, name, metav1.GetOptions{})
			if err == nil {
				renewed = fmt.Sprint(lease.Spec.RenewTime)
			} else if !apierrors.IsNotFound(err) {
				// No kubelet can renew during an outage.
				since = time.Now()
				return "", err
			}
			if before, seen := first[name]; !seen {
				first[name] = renewed
			} else if before != renewed {
				names = slices.DeleteFunc(names, func(other string) bool { return other == name })
			}
		}
		if len(names) == 0 || time.Since(since) > silenceTimeout {
			return "", nil
		}
		return "a sign of life from " + plan.Few(names, ", ") + ", which the spec does not list", nil
	}
	err := run.Await(ctx, silenceTimeout+x.cluster.Rollout.NodeTimeout, driver.OverKube(run.Kube, watch))
	return names, err
}

// mendRecord corrects what the record that came back says of the nodes' installers, and of Talos's own manifests.
func (x *restorer) mendRecord(ctx context.Context, c *kube.Client, manifestsDue bool) error {
	return c.UpdateRecord(ctx, func(record *kube.Record) error {
		// The record from before the restore knows better, if it could be read.
		maps.Copy(record.Installers, x.view.Record.Installers)
		noteInstallers(record, x.installers)
		record.SystemManifestsDue = record.SystemManifestsDue || manifestsDue
		return nil
	})
}

// upgradedSince reports whether the snapshot holds the kube-proxy, CoreDNS or flannel of other versions than the
// founder's, as far as it says.
func (x *restorer) upgradedSince() bool {
	runs := x.founder.throughRestore()
	return x.Snapshot.Origin != nil && slices.ContainsFunc(x.Snapshot.Origin.Nodes, func(n datastore.Node) bool {
		talos, err := version.Parse(n.Version)
		return n.Role == string(clusters.ControlPlane) && (err == nil && talos.CompareMinor(runs.version) != 0 ||
			n.KubernetesVersion != "" && n.KubernetesVersion != runs.config.kubernetesVersion())
	})
}
