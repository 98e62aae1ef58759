package reconcile

import (
	"cmp"
	"context"
	"slices"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/driver"
	"github.com/gitopsctl/gitopsctl/internal/kube"
	"github.com/gitopsctl/gitopsctl/internal/plan"
	"github.com/gitopsctl/gitopsctl/internal/plan/redact"
)

// recallSecrets teaches the redactor the secrets that earlier specs left in the cluster. It completes the survey's
// masks for a cluster that has none yet.
func (r *Reconciler) recallSecrets(s *survey, history History) {
	var values []string
	if len(s.masks.Key) == 0 {
		known := s.view.Kube != nil
		if s.view.Record.WasApplied() {
			values, known = r.secretsInGit(s.view.Record, history)
		}
		s.masks.Key, s.masks.Incomplete = r.keyOfBaselines(s), !known
	}
	r.redactor.Recall(redact.Past{
		Key: s.masks.Key, Digests: s.masks.Digests, Values: values, Incomplete: s.masks.Incomplete,
	})
}

// keyOfBaselines is the key for a cluster that has stored none. Its baselines were keyed with the secret of their
// time, which a rotation may have replaced in the spec since.
func (r *Reconciler) keyOfBaselines(s *survey) []byte {
	var previous [][]byte
	if r.cluster.Talos != nil {
		for _, secrets := range r.cluster.Talos.Previous {
			previous = append(previous, secrets.TalosCA.Key)
		}
	} else {
		for _, secrets := range r.cluster.K3s.Previous {
			previous = append(previous, []byte(secrets.Token))
		}
	}
	for _, secret := range previous {
		key := digestKey(secret)
		if slices.ContainsFunc(s.observation.Nodes(), func(n driver.NodeState) bool {
			baseline := s.view.Record.Nodes[n.Name]
			return baseline == keyed(key, n.Live) || n.FormerLive != nil && baseline == keyed(key, n.FormerLive())
		}) {
			return key
		}
	}
	return r.key
}

// mostCommitsRead bounds the way from the applied commit to the spec's.
const mostCommitsRead = 20

// secretsInGit stands in for the masks of a cluster that was applied before any were kept. Its nodes hold the applied
// commit's secrets, or those of a later one whose rollout stopped halfway. known is false if they may hold others.
func (r *Reconciler) secretsInGit(record kube.Record, history History) (values []string, known bool) {
	applied := specAt(history, record.AppliedRevision, r.cluster.Folder, clusters.Options{})
	paused := func(n clusters.Node) bool { return n.State == clusters.Paused }
	if applied == nil || record.HeldBy != "" || slices.ContainsFunc(applied.Nodes, paused) {
		return nil, false
	}
	commits, complete := history.Since(record.AppliedRevision, mostCommitsRead)
	values = applied.Sensitive
	for _, commit := range append(commits, cmp.Or(record.FailedRevision, record.AppliedRevision)) {
		if sameSpec(history, commit, record.AppliedRevision, applied.Files) {
			continue
		}
		spec := specAt(history, commit, r.cluster.Folder, clusters.Options{})
		if spec == nil {
			return values, false
		}
		values = append(values, spec.Sensitive...)
	}
	return values, complete
}

// warnOfMaskedValues says why a plan shows no former value.
func (d *draft) warnOfMaskedValues() {
	masked := func(c plan.Change) bool { return c.Before == redact.Mask }
	if d.masks.Incomplete && d.Has(func(t driver.Task) bool { return slices.ContainsFunc(t.Changes, masked) }) {
		d.Warn("former values are masked, since nothing tells yet which of them were once secrets")
	}
}

// recordMasks has the cluster remember the spec's secrets, and must come before any of them is applied.
// applied is true once the whole spec is.
func (x *execution) recordMasks(ctx context.Context, applied bool) error {
	if !x.usesKubernetes() {
		return nil
	}
	paused := slices.ContainsFunc(x.nodes, func(n *node) bool { return n.State == clusters.Paused })
	holdsOnlyTheSpec := x.view.Founding || applied && !paused && len(x.unreachable()) == 0
	return driver.Persist(ctx, x.whole(), func(ctx context.Context, client *kube.Client) error {
		return client.UpdateMasks(ctx, func(masks *kube.Masks) {
			if len(masks.Key) == 0 {
				masks.Key, masks.Incomplete = x.masks.Key, x.masks.Incomplete
			}
			if masks.Readers = cmp.Or(masks.Readers, x.masks.Readers); !x.rekeys {
				masks.Readers = readersOf(x.cluster)
			}
			var complete bool
			masks.Digests, complete = x.redactor.Digests(masks.Key, masks.Digests)
			masks.Incomplete = !complete || masks.Incomplete && !holdsOnlyTheSpec
		})
	})
}
