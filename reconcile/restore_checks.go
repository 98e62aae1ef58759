package reconcile

import (
	"context"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/gitopsctl/gitopsctl/internal/driver"
	"github.com/gitopsctl/gitopsctl/internal/plan"
	"github.com/gitopsctl/gitopsctl/internal/version"
)

// checkOrigin tells apart two clusters that share their secrets.
func (r *restoration) checkOrigin() {
	d, origin := r.draft, r.snapshot.Origin
	switch {
	case origin == nil:
	case origin.Cluster != d.cluster.Name:
		d.Block(plan.Blocker{
			Name:    plan.BlockerForeignSnapshot,
			Message: fmt.Sprintf("%s is a snapshot of the cluster %s", r.snapshot.Name, origin.Cluster),
			Hint:    "choose one of this cluster's, which gitopsctl snapshot list shows",
		})
	case origin.ClusterUID != "" && d.clusterUID != "" && origin.ClusterUID != d.clusterUID:
		d.Warn("the cluster has been founded anew since the snapshot")
	}
}

// checkVersion refuses data that the API servers may not read. They read what their own minor wrote, and the one
// before it.
func (r *restoration) checkVersion() {
	taken, known := r.takenOn()
	if !known {
		r.draft.Warn("nothing in the snapshot says which Kubernetes wrote it")
		return
	}
	for _, onto := range r.restoredOnto() {
		if _, skips := version.Skips(taken, onto); skips || taken.CompareMinor(onto) > 0 {
			r.draft.Block(plan.Blocker{
				Name: plan.BlockerSnapshotVersion,
				Message: fmt.Sprintf("the snapshot is of Kubernetes %s, and would be restored onto %s",
					taken.MinorString(), onto.MinorString()),
				Hint: "choose another snapshot, or bring the spec and the control planes to " + taken.MinorString(),
			})
		} else if taken.CompareMinor(onto) < 0 {
			r.draft.Warn("the snapshot is of Kubernetes %s, and the control planes will run it on %s; if that is "+
				"not meant, revert the upgrade first", taken.MinorString(), onto.MinorString())
		}
	}
}

// takenOn is the newest Kubernetes that the cluster ran when the snapshot was taken.
func (r *restoration) takenOn() (_ version.Version, known bool) {
	var named []string
	if origin := r.snapshot.Origin; origin != nil {
		for _, n := range origin.Nodes {
			named = append(named, n.KubernetesVersion)
		}
	}
	// A Node that cannot be read only leaves the version unknown.
	_ = r.snapshot.Data.Each("/registry/minions/", func(_ string, value []byte) error {
		var object corev1.Node
		if _, _, err := scheme.Codecs.UniversalDeserializer().Decode(value, nil, &object); err == nil {
			named = append(named, object.Status.NodeInfo.KubeletVersion)
		}
		return nil
	})
	versions := parseVersions(named)
	if len(versions) == 0 {
		return version.Version{}, false
	}
	return slices.MaxFunc(versions, version.Compare), true
}

// restoredOnto is the Kubernetes of each control plane after the restore. K3s is brought to the spec's version,
// and a Talos node keeps its config.
func (r *restoration) restoredOnto() []version.Version {
	var named []string
	for _, n := range r.bearers() {
		switch cluster := r.draft.cluster; {
		case cluster.K3s != nil:
			named = append(named, cluster.VersionOf(n.Node))
		case n.live.KubernetesVersion != "":
			named = append(named, n.live.KubernetesVersion)
		default:
			named = append(named, cluster.Kubernetes.Version)
		}
	}
	return parseVersions(named)
}

func parseVersions(texts []string) (versions []version.Version) {
	for _, text := range texts {
		if v, err := version.Parse(text); err == nil {
			versions = append(versions, v)
		}
	}
	return versions
}

// losses says what the cluster has that the snapshot has not, if the snapshot is still to be brought in.
func (r *restoration) losses(ctx context.Context) []plan.Loss {
	d := r.draft
	if !d.Has(func(t driver.Task) bool { return t.Action == plan.Restore }) {
		return nil
	}
	since := "the snapshot"
	if !r.snapshot.Taken.IsZero() {
		since = r.snapshot.Taken.UTC().Format(timeLayout)
	}
	losses := []plan.Loss{{
		Kind: plan.LostData, Target: "every change to the cluster's objects since " + since,
		Why: "the datastore goes back to " + r.snapshot.Name,
	}}
	if d.view.Kube != nil {
		losses = append(losses, r.laterObjects(ctx)...)
	}
	d.Warn("a snapshot holds Kubernetes's objects alone: the data in volumes does not go back with them")
	return losses
}

// laterObjects names the namespaces and volumes that came after the snapshot, which are what a person would miss
// most. A list that cannot be read names none: the loss of everything later covers them.
func (r *restoration) laterObjects(ctx context.Context) (losses []plan.Loss) {
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	add := func(kind, prefix string, names []string, why string) {
		saved := map[string]bool{}
		err := r.snapshot.Data.Each(prefix, func(key string, _ []byte) error {
			saved[strings.TrimPrefix(key, prefix)] = true
			return nil
		})
		for _, name := range names {
			if err == nil && !saved[name] {
				losses = append(losses, plan.Loss{Kind: plan.LostData, Target: kind + "/" + name, Why: why})
			}
		}
	}
	core := r.draft.view.Kube.Typed.CoreV1()
	if list, err := core.Namespaces().List(ctx, metav1.ListOptions{}); err == nil {
		var names []string
		for _, item := range list.Items {
			names = append(names, item.Name)
		}
		add("Namespace", "/registry/namespaces/", names, "it is newer than the snapshot, with all that is in it")
	}
	if list, err := core.PersistentVolumes().List(ctx, metav1.ListOptions{}); err == nil {
		var names []string
		for _, item := range list.Items {
			names = append(names, item.Name)
		}
		add("PersistentVolume", "/registry/persistentvolumes/", names,
			"it is newer than the snapshot, so nothing will point to its data")
	}
	return losses
}
