package k3s

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/driver"
	"github.com/gitopsctl/gitopsctl/internal/k3s/host"
	"github.com/gitopsctl/gitopsctl/internal/k3s/k3sconf"
	"github.com/gitopsctl/gitopsctl/internal/plan"
)

// The users that the tokens are the passwords of.
const (
	serverUser = "server"
	agentUser  = "node"
)

func (d *Driver) token() string { return k3sconf.Password(d.cluster.K3s.Token) }

// agentToken is the server token if there is no other.
func (d *Driver) agentToken() string {
	if own := k3sconf.Password(d.cluster.K3s.AgentToken); own != "" {
		return own
	}
	return d.token()
}

// replaced lists the passwords that rotations have replaced, the latest first.
func (d *Driver) replaced(of func(clusters.PreviousK3sSecrets) string) (passwords []string) {
	for _, entry := range d.previous {
		if old := k3sconf.Password(of(entry)); old != "" && old != d.token() && old != d.agentToken() {
			passwords = append(passwords, old)
		}
	}
	return passwords
}

func (d *Driver) previousTokens() []string {
	return d.replaced(func(entry clusters.PreviousK3sSecrets) string { return entry.Token })
}

func (d *Driver) previousAgentTokens() []string {
	return d.replaced(func(entry clusters.PreviousK3sSecrets) string { return entry.AgentToken })
}

// nodesWithOldTokens returns none unless a rotation accounts for the tokens that the cluster has.
func (r *rotation) nodesWithOldTokens() []*observed {
	old := slices.Concat(r.previousTokens(), r.previousAgentTokens())
	stale := func(o *observed) bool {
		has := []string{o.live.token, o.live.agentToken, o.survey.clusterToken()}
		return len(old) > 0 && o.survey.newTokens != nil ||
			slices.ContainsFunc(has, func(token string) bool { return slices.Contains(old, token) })
	}
	unknown := func(o *observed) bool {
		stored := o.survey.clusterToken()
		if stored == "" {
			stored = o.live.token
		}
		return stored != "" && stored != r.token() && !slices.Contains(r.previousTokens(), stored)
	}
	if !slices.ContainsFunc(r.nodes, stale) || slices.ContainsFunc(servers(r.nodes), unknown) {
		return nil
	}
	storing := slices.ContainsFunc(servers(r.nodes), stale)
	return slices.DeleteFunc(slices.Clone(r.nodes), func(o *observed) bool {
		differs := o.live.token != o.wanted.token || o.live.ownAgentToken() != o.wanted.ownAgentToken()
		// A server that has had its turn is down again if a failed attempt has left the datastore on the old token.
		shutOut := storing && o.server() && o.survey.status.State != "active"
		return !stale(o) && !differs && !shutOut
	})
}

func (r *rotation) tokensBegun() bool {
	return len(r.tokens) > 0 && slices.ContainsFunc(r.nodes, func(o *observed) bool {
		return o.survey.newTokens != nil || o.server() && o.survey.clusterToken() == r.token()
	})
}

func (p *proposal) proposeTokens(r *rotation) {
	p.rotatesTokens = len(servers(r.tokens)) > 0
	for i, o := range putFirst(r.tokens, (*observed).server) {
		task, step := r.task(o, rankTokens, "restart K3s on the new token")
		task.Before, task.Changes = o.liveDigest, []plan.Change{maskedChange("token")}
		if o.server() && p.cluster.K3s.AgentToken != "" {
			task.Changes = append(task.Changes, maskedChange("agentToken"))
		}
		task.Losses = o.lostByTokenFiles()
		if i == 0 && o.server() {
			task.Summary = "encrypt the datastore with the new token, give it to all servers, and restart K3s on it"
			task.Losses = append(task.Losses, plan.Loss{
				Kind: plan.LostCredential, Target: "the former tokens",
				Why: "no machine can join with them any more, and no server can start on them",
			})
			if !r.tokensBegun() {
				opens(&task, o)
			}
			p.Warn(`a snapshot from before the rotation opens only with the former token: keep it under "previous" ` +
				`for as long as you keep one, and run "gitopsctl snapshot save" afterwards`)
		}
		task.Run = func(ctx context.Context, run driver.Run) error { return r.giveTokens(ctx, run, step) }
		task.Complete = func(ctx context.Context, run driver.Run) error { return r.proveTokens(ctx, run, o) }
		p.Add(task)
	}
}

func (r *rotation) giveTokens(ctx context.Context, run driver.Run, step *restart) error {
	o := step.seen
	if o.server() {
		if err := r.revive(ctx, run, o); err != nil {
			return err
		}
		if err := r.switchServers(ctx, run); err != nil {
			return err
		}
	}
	var s *survey
	var ops []host.Op
	err := persist(ctx, run, o, func(ctx context.Context) (err error) {
		if s, err = o.read(ctx); err != nil {
			return err
		}
		if lacks, _ := o.tokenFiles(s, ""); len(lacks) > 0 || !s.newTokens.restarted(s.status) || s.stopped() {
			ops, err = o.stageStart(ctx, s, "")
		}
		return err
	})
	switch {
	case err != nil:
		return err
	case ops == nil:
		step.after(s.newTokens.Sent)
		return nil
	}
	return step.send(ctx, run, s, func(ctx context.Context) error { return o.host.Do(ctx, ops) })
}

// switchServers moves the datastore to the new token, and then every server's files. In between, a server that
// restarts exits. So the files wait on the hosts beforehand, and systemd starts such a server again once it has them.
func (r *rotation) switchServers(ctx context.Context, run driver.Run) error {
	moves := map[*observed][]host.Op{}
	for _, o := range servers(r.tokens) {
		err := persist(ctx, run, o, func(ctx context.Context) error {
			s, err := o.read(ctx)
			if err == nil {
				moves[o], err = o.stageTokens(ctx, s, "", false)
			}
			return err
		})
		if err != nil {
			return err
		}
	}
	if err := r.storeTokens(ctx, run, servers(r.nodes)...); err != nil {
		return err
	}
	var failures []error
	for _, o := range servers(r.tokens) {
		if len(moves[o]) > 0 {
			move := func(ctx context.Context) error { return o.host.Do(ctx, moves[o]) }
			failures = append(failures, persist(ctx, run, o, move))
		}
	}
	return errors.Join(failures...)
}

// storeTokens returns once the datastore is under the spec's token and no other, with the passwords of one of the
// servers. That server's answer is the proof: K3s says yes only after it has saved its files under the new key, and
// found no second key.
func (r *rotation) storeTokens(ctx context.Context, run driver.Run, among ...*observed) error {
	return run.Repeat(ctx, func(ctx context.Context) (string, error) {
		o, s, err := r.freshestServer(ctx, among)
		if err != nil {
			return fmt.Sprintf("a server that can store the token (%v)", err), nil
		}
		if err := r.storeThrough(ctx, o, s); err != nil {
			return fmt.Sprintf("%s to store the token (%v; see %s)", o.Name, err, o.logsCommand(Service)), nil
		}
		return "", nil
	})
}

// freshestServer picks a healthy one. K3s saves all of a server's files along with the token, and those of a server
// that lags would make the others' newer than the datastore.
func (r *rotation) freshestServer(ctx context.Context, among []*observed) (best *observed, its *survey, err error) {
	var newest time.Time
	err = errors.New("none is healthy")
	for _, o := range among {
		s, failure := o.read(ctx)
		if failure != nil || s.problem() != "" {
			continue
		}
		written, failure := o.host.Modified(ctx, s.data(serverCA))
		switch {
		case failure != nil:
			return nil, nil, failure
		case best == nil:
		case string(s.files[s.data(serverCA)]) != string(its.files[its.data(serverCA)]):
			if !written.After(newest) {
				continue
			}
		case s.passwords()[agentUser] != r.agentToken():
			continue
		}
		best, its, newest, err = o, s, written, nil
	}
	return best, its, err
}

var errNotStored = errors.New("K3s has failed to store it")

func (r *rotation) storeThrough(ctx context.Context, o *observed, s *survey) error {
	known := append([]string{r.token()}, r.previousTokens()...)
	// A server takes the token that it has started with, whatever it has stored since.
	i := slices.IndexFunc(known, func(token string) bool {
		takes, err := o.takes(ctx, s, serverUser, token)
		return takes && err == nil
	})
	if i < 0 {
		return errors.New("it takes none of the tokens in the secrets file, or does not answer")
	}
	store := func(token string) error {
		request := s.request(http.MethodPut, "/v1-k3s/token")
		request.User, request.Password = serverUser, known[i]
		request.Body, _ = json.Marshal(map[string]string{"newToken": token})
		status, err := o.host.Ask(ctx, request)
		if err == nil && status != http.StatusOK {
			return fmt.Errorf("%w, with the status %d", errNotStored, status)
		}
		return err
	}
	failure := store(r.token())
	if !errors.Is(failure, errNotStored) {
		return failure
	}
	// K3s goes by cred/passwd for the old token, and writes the new one there before it touches the datastore. After
	// a failure in between, only a rotation to the token that the datastore has makes the two agree again.
	for _, old := range r.previousTokens() {
		if err := store(old); err == nil {
			return store(r.token())
		} else if !errors.Is(err, errNotStored) {
			return err
		}
	}
	return failure
}

func (s *survey) request(method, path string) host.Request {
	return host.Request{Port: s.config.supervisorPort(), CA: s.files[s.data(clusterCA)], Method: method, Path: path}
}

// takes reports whether a running server lets a user in with a password.
func (n *node) takes(ctx context.Context, s *survey, user, password string) (bool, error) {
	path := "/v1-k3s/encrypt/status"
	if user == agentUser {
		path = "/v1-k3s/readyz"
	}
	request := s.request(http.MethodGet, path)
	request.User, request.Password = user, password
	status, err := n.host.Ask(ctx, request)
	if err == nil && status == http.StatusServiceUnavailable {
		err = errors.New("it is still starting")
	}
	return status != http.StatusUnauthorized && status != http.StatusForbidden, err
}

// proveTokens ends a node's step. A server that has started with a new agent token has it in its cred/passwd alone,
// and would exit at its next start, so that file is stored first.
func (r *rotation) proveTokens(ctx context.Context, run driver.Run, o *observed) error {
	if o.server() {
		if err := r.storeTokens(ctx, run, o); err != nil {
			return err
		}
		probe := func(ctx context.Context) (string, error) { return r.awaitedTokens(ctx, o) }
		if err := run.Await(ctx, r.cluster.Rollout.NodeTimeout, probe); err != nil {
			return err
		}
		run.Say("K3s takes the new tokens, and refuses the former ones")
	}
	unmark := append(removeStagedTokens(), removals(tokensMark)...)
	return persist(ctx, run, o, func(ctx context.Context) error { return o.host.Do(ctx, unmark) })
}

func (r *rotation) awaitedTokens(ctx context.Context, o *observed) (string, error) {
	s, err := o.read(ctx)
	if err != nil {
		return fmt.Sprintf("%s to answer (%v)", o.Name, err), nil
	}
	for user, current := range map[string]string{serverUser: r.token(), agentUser: r.agentToken()} {
		for _, token := range slices.Concat([]string{current}, r.previousTokens(), r.previousAgentTokens()) {
			switch takes, err := o.takes(ctx, s, user, token); {
			case err != nil:
				return fmt.Sprintf("K3s on %s to answer (%v)", o.Name, err), nil
			case takes && token != current:
				return "", fmt.Errorf("K3s on %s still takes a former token from the user %q", o.Name, user)
			case !takes && token == current:
				return "", fmt.Errorf("K3s on %s refuses the new token from the user %q", o.Name, user)
			}
		}
	}
	return "", nil
}
