package k3s

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/driver"
	"github.com/gitopsctl/gitopsctl/internal/k3s/host"
	"github.com/gitopsctl/gitopsctl/internal/k3s/k3sconf"
	"github.com/gitopsctl/gitopsctl/internal/parallel"
	"github.com/gitopsctl/gitopsctl/internal/plan"
)

var phases = map[phase]struct {
	rank    int
	summary string
}{
	trusted: {rankTrust, "trust the new certificate authorities beside the old ones"},
	issued:  {rankIssue, "replace every certificate by one from the new authorities"},
	dropped: {rankDrop, "stop trusting the old certificate authorities"},
}

// before returns the nodes that have not finished a phase.
func (r *rotation) before(next phase) []*observed {
	return slices.DeleteFunc(slices.Clone(r.nodes), func(o *observed) bool {
		return r.authorities.phaseOf(o.survey) >= next
	})
}

func (r *rotation) authoritiesBegun() bool {
	return len(r.lagging) > 0 && slices.ContainsFunc(r.nodes, func(o *observed) bool {
		return o.survey.newAuthorities != nil || r.authorities.loaded(o.survey) > untrusted
	})
}

// checkAuthorities reports whether the cluster's may be replaced by the spec's. Those that a rotation has made must be
// under "previous", or a revert would bring back the very ones that were to go.
func (p *proposal) checkAuthorities(r *rotation) bool {
	for _, o := range servers(r.nodes) {
		has := o.survey.bundle(serverCA)
		if has == nil || has[0] == r.authorities.goals[serverCA] || !madeByRotation(has[0]) {
			continue
		}
		if !slices.ContainsFunc(p.previous, func(entry clusters.PreviousK3sSecrets) bool {
			return entry.Authorities != nil && authoritiesOf(entry.Authorities).goals[serverCA] == has[0]
		}) {
			p.Block(plan.Blocker{
				Name: "ca", Final: true,
				Message: `the cluster's authorities are neither the secrets file's nor under its "previous"`,
				Hint:    `restore the secrets file from git; to replace them, run "gitopsctl secrets rotate"`,
			})
			return false
		}
	}
	return true
}

func madeByRotation(authority string) bool {
	if certificate := certificateOf(authority); certificate != nil {
		return strings.HasPrefix(certificate.Subject.CommonName, k3sconf.AuthorityPrefix)
	}
	return authority != assumedCA
}

func (p *proposal) proposeAuthorities(r *rotation) {
	if len(r.lagging) == 0 {
		return
	}
	p.Inputs = append(p.Inputs, r.authorities.digest)
	for next := trusted; next <= dropped; next++ {
		nodes := putFirst(r.before(next), (*observed).server)
		if next == issued && len(servers(nodes)) == len(servers(r.nodes)) {
			// A pod reads the CA when it starts. With only the old, it loses the API at the first new certificate.
			pods := driver.SystemPodsTask(r.authorities.goals[serverCA], p.cluster.Rollout.NodeTimeout)
			pods.Rank = rankPods
			p.Add(pods)
		}
		for i, o := range nodes {
			task := r.authorityTask(o, next)
			if i == 0 && o.server() {
				task.Losses = append(task.Losses, lostIn(next)...)
				if next == trusted && !r.authoritiesBegun() {
					opens(&task, o)
				}
			}
			p.Add(task)
		}
	}
	p.Warn("of the pods, the rotation restarts those of kube-system and the CNI; restart each other one that talks " +
		`to the Kubernetes API, and get a new kubeconfig with "gitopsctl kubeconfig"`)
}

func lostIn(next phase) []plan.Loss {
	switch next {
	case issued:
		return []plan.Loss{{
			Kind: plan.LostCredential, Target: "the API servers' former certificates",
			Why: "a kubeconfig that knows only the old CA cannot reach the API, nor can such a pod until it restarts",
		}}
	case dropped:
		return []plan.Loss{{
			Kind: plan.LostCredential, Target: "the former certificate authorities",
			Why: "every client certificate from before is refused, and so is every service account token from " +
				"before, also one that is kept in a Secret",
		}}
	}
	return nil
}

func (r *rotation) authorityTask(o *observed, next phase) driver.Task {
	task, step := r.task(o, phases[next].rank, phases[next].summary)
	if next == trusted && o.survey.config.pinsCA {
		task.Losses = o.lostByTokenFiles()
	}
	task.Prepare = func(ctx context.Context, run driver.Run) error {
		if err := o.dropJournal(ctx, run); err != nil {
			return err
		}
		if o.server() {
			if err := r.revive(ctx, run, o); err != nil {
				return err
			}
		}
		if next == trusted {
			if err := r.unpinTokens(ctx, run, o); err != nil {
				return err
			}
		}
		return run.Await(ctx, r.cluster.Rollout.NodeTimeout, func(ctx context.Context) (string, error) {
			return r.awaitedOthers(ctx, o, next), nil
		})
	}
	task.Run = func(ctx context.Context, run driver.Run) error { return r.advance(ctx, run, step, next) }
	task.Done = func(ctx context.Context) (string, error) {
		if awaiting, err := step.done(ctx); awaiting != "" || err != nil {
			return awaiting, err
		}
		s, err := o.read(ctx)
		if err != nil {
			return fmt.Sprintf("%s to answer (%v)", o.Name, err), nil
		}
		return r.awaitedPhase(ctx, o, s, next), nil
	}
	task.Complete = func(ctx context.Context, run driver.Run) error {
		return persist(ctx, run, o, func(ctx context.Context) error {
			if next == dropped {
				return o.host.Do(ctx, removals(authoritiesMark))
			}
			return rotationMark{For: r.authorities.digest, Phase: next, Done: true}.put(ctx, o.host, authoritiesMark)
		})
	}
	return task
}

// unpinTokens gives bare passwords to the nodes that have a K10 token, since that names the old authority. A server's
// step does so for all, before any of them could restart and find another.
func (r *rotation) unpinTokens(ctx context.Context, run driver.Run, turn *observed) error {
	for _, o := range r.lagging {
		if !o.survey.config.pinsCA || o != turn && !turn.server() {
			continue
		}
		err := persist(ctx, run, o, func(ctx context.Context) error {
			s, err := o.read(ctx)
			if err != nil || !s.config.pinsCA {
				return err
			}
			files, err := o.tokenFiles(s, "")
			if err != nil {
				return err
			}
			moves, err := o.stage(ctx, files)
			if err != nil {
				return err
			}
			return o.host.Do(ctx, moves)
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// awaitedOthers says what keeps a node from a phase, or "". A server waits until all have finished the one before.
// An agent takes what the servers have, so it waits until they have finished this one.
func (r *rotation) awaitedOthers(ctx context.Context, turn *observed, next phase) string {
	others, needed := r.nodes, next-1
	if !turn.server() {
		others, needed = servers(r.nodes), next
	}
	for _, awaiting := range parallel.Read(others, func(o *observed) string {
		s, err := o.read(ctx)
		switch {
		case err != nil:
			return fmt.Sprintf("%s to answer (%v)", o.Name, err)
		case r.authorities.phaseOf(s) < needed:
			return fmt.Sprintf("%s to %s", o.Name, phases[needed].summary)
		case next == dropped && turn.server():
			return r.awaitedPhase(ctx, o, s, issued)
		}
		return ""
	}) {
		if awaiting != "" {
			return awaiting
		}
	}
	if next == dropped && turn.server() {
		if err := r.switchClient(ctx, turn); err != nil {
			return driver.AwaitedAPI(err)
		}
	}
	return ""
}

// awaitedPhase says what a running node still lacks of a phase, or "".
func (r *rotation) awaitedPhase(ctx context.Context, o *observed, s *survey, next phase) string {
	if r.authorities.loaded(s) < next {
		return fmt.Sprintf("K3s on %s to take the authorities from the datastore", o.Name)
	}
	if next < issued {
		return ""
	}
	if name := r.authorities.strayLeaf(s); name != "" {
		return fmt.Sprintf("%s on %s to come from a new authority", name, o.Name)
	}
	if o.server() {
		request := s.request(http.MethodGet, "/ping")
		request.CA = []byte(r.authorities.goals[serverCA])
		if _, err := o.host.Ask(ctx, request); err != nil {
			return fmt.Sprintf("%s to show a certificate from the new authority (%v)", o.Name, err)
		}
	}
	return ""
}

// switchClient proves on a new connection that the new credentials alone open the API. The run's own client, which
// holds the Lease, shows them from then on.
func (r *rotation) switchClient(ctx context.Context, o *observed) error {
	ctx, cancel := context.WithTimeout(ctx, healthTimeout)
	defer cancel()
	s, err := o.read(ctx)
	if err != nil {
		return err
	}
	admin, err := s.administrator()
	if err != nil {
		return err
	}
	leaf, signer := certificateOf(string(admin.certificate)), certificateOf(r.authorities.goals[clientCA])
	if leaf == nil || leaf.CheckSignatureFrom(signer) != nil {
		return fmt.Errorf("%s on %s is not from the new authority", s.config.kubeconfig(), o.Name)
	}
	admin.ca = []byte(r.authorities.goals[serverCA])
	client, err := r.options.Connect(admin.access(o.host, r.apiURLs(servers(r.nodes))...))
	if err != nil {
		return err
	}
	defer client.Close()
	if _, err := client.Record(ctx); err != nil {
		return err
	}
	r.admin.Store(&admin)
	return nil
}

// advance takes a node into a phase. Each server stores the phase's files itself, so nothing depends on which of them
// a killed run had come to.
func (r *rotation) advance(ctx context.Context, run driver.Run, step *restart, next phase) error {
	o := step.seen
	var s *survey
	sent := ""
	err := persist(ctx, run, o, func(ctx context.Context) (err error) {
		if s, err = o.read(ctx); err != nil {
			return err
		}
		mark := r.authorities.markOn(s)
		if mark.restarted(s.status) && mark.Phase == next && !s.stopped() && r.awaitedPhase(ctx, o, s, next) == "" {
			sent = mark.Sent
			return nil
		}
		begun := rotationMark{For: r.authorities.digest, Phase: next, Sent: bootOf(s.status)}
		if err := begun.put(ctx, o.host, authoritiesMark); err != nil || !o.server() {
			return err
		}
		return r.storeAuthorities(ctx, o, s, next)
	})
	switch {
	case err != nil:
		return err
	case sent != "":
		step.after(sent)
		return nil
	}
	return step.send(ctx, run, s, func(ctx context.Context) error {
		if next == issued {
			return o.host.ReplaceLeaves(ctx, string(s.unit), s.config.binary, s.data(""))
		}
		return o.host.Do(ctx, []host.Op{unitOp(host.Restart, s.unit)})
	})
}

// storeAuthorities puts a phase's bundles in the datastore, from which each server takes them at its next start.
func (r *rotation) storeAuthorities(ctx context.Context, o *observed, s *survey, next phase) error {
	request := host.Authorities{
		Binary: s.config.binary, DataDir: s.data(""), Server: apiURL("127.0.0.1", s.config.supervisorPort()),
		Files: host.Files{},
		// K3s refuses a bundle of one. It has checked each of these with its key in the phase before.
		Force: next == dropped,
	}
	keys := r.authorities.files(s)
	if next == trusted {
		// The old keys go along, so that the datastore's copy is newer than any server's.
		var err error
		if keys, err = o.host.Read(ctx, slices.Sorted(maps.Keys(keys))); err != nil {
			return err
		}
	}
	for _, name := range bundleFiles {
		has, goal := s.bundle(name), r.authorities.goals[name]
		if has == nil {
			return errors.New(s.data(name) + " is missing")
		}
		if has.phaseOf(goal) >= next {
			continue
		}
		if key := keyFile(name); name != serviceKey {
			request.Files[strings.TrimPrefix(key, tlsDir)] = keys[s.data(key)]
		}
		request.Files[strings.TrimPrefix(name, tlsDir)] = []byte(strings.Join(has.in(next, goal), ""))
	}
	if len(request.Files) == 0 {
		return nil
	}
	if err := o.host.StoreAuthorities(ctx, request); err != nil {
		return fmt.Errorf("store the authorities: %w", err)
	}
	return nil
}
