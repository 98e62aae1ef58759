package k3s

import (
	"bytes"
	"context"
	"encoding/csv"
	"fmt"
	"slices"
	"time"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/driver"
	"github.com/gitopsctl/gitopsctl/internal/k3s/host"
	"github.com/gitopsctl/gitopsctl/internal/k3s/k3sconf"
	"github.com/gitopsctl/gitopsctl/internal/plan"
)

// serverPasswords is where a server keeps both tokens. The datastore has a copy, which the file must match.
const serverPasswords = "server/cred/passwd"

const tokenRunbook = `"Rotating by hand" in docs/k3s-config.md`

const rotateTokens = `"gitopsctl secrets rotate CLUSTER tokens"`

func joinedServers(nodes []*observed) []*observed {
	return slices.DeleteFunc(servers(nodes), func(o *observed) bool {
		return o.presence != driver.Configured || !o.survey.joined()
	})
}

// tokenHolders returns the servers whose data folder has the datastore's token. A rotation writes it on one server
// only, and no other gets as far as that file on a former token. So where they differ, the newest file is right.
func (p *proposal) tokenHolders(ctx context.Context) ([]*observed, error) {
	all := slices.DeleteFunc(joinedServers(p.seen), func(o *observed) bool { return o.survey.clusterToken() == "" })
	if !slices.ContainsFunc(all, func(o *observed) bool {
		return o.survey.clusterToken() != all[0].survey.clusterToken()
	}) {
		return all, nil
	}
	var newest time.Time
	var token string
	for _, o := range all {
		written, err := o.host.Modified(ctx, o.survey.data(serverToken))
		if err != nil {
			return nil, fmt.Errorf("read the age of %s on %s: %w", o.survey.data(serverToken), o.Name, err)
		}
		own := o.survey.clusterToken()
		if token == "" || written.After(newest) || written.Equal(newest) && own == o.spec.token {
			newest, token = written, own
		}
	}
	return slices.DeleteFunc(all, func(o *observed) bool { return o.survey.clusterToken() != token }), nil
}

// passwords maps each user of a server's cred/passwd to its token.
func (s *survey) passwords() map[string]string {
	reader := csv.NewReader(bytes.NewReader(s.files[s.data(serverPasswords)]))
	reader.FieldsPerRecord = -1
	// A file that cannot be read tells nothing.
	records, _ := reader.ReadAll()
	passwords := map[string]string{}
	for _, record := range records {
		if len(record) > 1 {
			passwords[record[1]] = k3sconf.Password(record[0])
		}
	}
	return passwords
}

// agentPassword returns the agent token that a server last stored, which is "" if it is the server's.
func (s *survey) agentPassword() (token string, known bool) {
	stored := config{token: s.passwords()[serverUser], agentToken: s.passwords()[agentUser]}
	return stored.ownAgentToken(), stored.agentToken != ""
}

func (c config) ownAgentToken() string {
	if c.agentToken == c.token {
		return ""
	}
	return c.agentToken
}

// checkTokens keeps servers from getting tokens that the datastore does not have. With another server token they
// exit at once, and with another agent token at the start after that. Only a rotation stores either.
func (p *proposal) checkTokens(ctx context.Context, nodes []*observed, startsOn func(*observed) config) error {
	holders, err := p.tokenHolders(ctx)
	if err != nil {
		return err
	}
	for _, o := range joinedServers(nodes) {
		if next := startsOn(o); o.State != clusters.Absent && next.server {
			p.checkServerToken(o, next, holders)
			p.checkAgentToken(o, next, holders)
		}
	}
	return nil
}

func (p *proposal) checkServerToken(o *observed, next config, holders []*observed) {
	blocker := plan.Blocker{
		Name: "token", Message: "the cluster's token would change",
		Hint: `put the datastore's token back in the secrets file; to change it, run ` + rotateTokens +
			`, or first run "k3s token rotate --new-token" on one server, as ` + tokenRunbook + " describes",
	}
	switch {
	case len(holders) > 0 && holders[0].survey.clusterToken() != next.token:
		blocker.Final = true
		blocker.Message = fmt.Sprintf("a server's token would not open the datastore, whose token is in %s on %s",
			holders[0].survey.data(serverToken), holders[0].Name)
		p.Block(blocker)
	case len(holders) == 0 && o.live.token != next.token && o.live.readable():
		// Nothing tells whether it has been rotated, as offline.
		p.Block(blocker)
	}
}

func (p *proposal) checkAgentToken(o *observed, next config, holders []*observed) {
	var stored []string
	for _, holder := range holders {
		if token, known := holder.survey.agentPassword(); known {
			stored = append(stored, token)
		}
	}
	final := len(stored) > 0
	if !final && o.live.readable() {
		stored = []string{o.live.ownAgentToken()}
	}
	if slices.ContainsFunc(stored, func(token string) bool { return token != next.ownAgentToken() }) {
		p.Block(plan.Blocker{
			Name: "agent-token", Final: final,
			Message: "a server would get an agent token that the datastore does not have, and exit at its next start",
			Hint: "put the former agentToken back in the secrets file; to add, change or remove it, also run " +
				rotateTokens + " before you commit",
		})
	}
}

// tokensMove reports whether a node of the cluster gets another token.
func (o *observed) tokensMove() bool {
	return o.presence == driver.Configured && o.survey.joined() &&
		(o.live.token != o.wanted.token || o.live.agentToken != o.wanted.agentToken)
}

// spareTokens takes new tokens out of a step's undo. A node gets them only after a rotation, when the former ones
// open nothing any more.
func (o *observed) spareTokens(j *journal) (ops []host.Op) {
	if !o.tokensMove() {
		return nil
	}
	for _, name := range []string{k3sconf.TokenFile, k3sconf.AgentTokenFile} {
		delete(j.Files, name)
		ops = append(ops, removals(former(name))...)
	}
	if o.server() && !slices.Equal(o.live.tokenFiles, o.wanted.tokenFiles) {
		// The former unit or config would bring the former token back.
		j.Restore = false
	}
	return ops
}
