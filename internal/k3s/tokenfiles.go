package k3s

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/gitopsctl/gitopsctl/internal/k3s/host"
	"github.com/gitopsctl/gitopsctl/internal/k3s/k3sconf"
	"github.com/gitopsctl/gitopsctl/internal/plan"
)

// tokenPaths are the files that new tokens may need, in the order in which they can be put in place.
var tokenPaths = []string{k3sconf.TokenFile, k3sconf.AgentTokenFile, k3sconf.ConfigFile}

// tokenFiles returns what a host lacks to start on the spec's tokens, or on a former server token if one is given.
// A host that someone else has set up keeps its files: token-file beats a token wherever that stands, so its
// config.yaml only gains that key.
func (n *node) tokenFiles(s *survey, former string) (host.Files, error) {
	files, wanted := maps.Clone(s.files), s.config
	set := func(key, name string, content []byte) string {
		if files[name] = content; !slices.Contains(s.config.tokenFiles, name) {
			text := files[k3sconf.ConfigFile]
			if len(text) > 0 && !bytes.HasSuffix(text, []byte("\n")) {
				key = "\n" + key
			}
			files[k3sconf.ConfigFile] = fmt.Appendf(bytes.Clone(text), "%s: %s\n", key, name)
		}
		return k3sconf.Password(string(content))
	}
	token, agentToken := n.rendered[k3sconf.TokenFile], n.rendered[k3sconf.AgentTokenFile]
	if former != "" {
		token, agentToken = []byte(former+"\n"), nil
	} else if agentToken == nil && s.config.agentToken != "" {
		// That is what K3s takes if it is given none.
		agentToken = token
	}
	wanted.token = set("token-file", k3sconf.TokenFile, token)
	if agentToken != nil && s.config.server {
		wanted.agentToken = set("agent-token-file", k3sconf.AgentTokenFile, agentToken)
	}
	for _, name := range s.config.tokenFiles {
		if !slices.Contains(tokenPaths, name) {
			return nil, fmt.Errorf("%s reads a token from %s, which gitopsctl does not write", n.Name, name)
		}
	}
	if parseConfig(files, s.unit).digest("") != wanted.digest("") {
		return nil, fmt.Errorf("token-file cannot be added to %s on %s", k3sconf.ConfigFile, n.Name)
	}
	changed := host.Files{}
	for _, name := range differing(s.files, files) {
		changed[name] = files[name]
	}
	return changed, nil
}

func (o *observed) lostByTokenFiles() []plan.Loss {
	l := &hostLosses{observed: o}
	l.tokenFiles("replaced", func(name string) bool { return o.rendered[name] != nil })
	return l.losses
}

// stage uploads files beside their places, and returns the operations that put them there. Those can be repeated.
func (n *node) stage(ctx context.Context, files host.Files) (moves []host.Op, _ error) {
	for _, name := range tokenPaths {
		if content, changes := files[name]; changes {
			if err := put(ctx, n.host, staged(name), 0o600, content); err != nil {
				return nil, fmt.Errorf("write %s: %w", name, err)
			}
			moves = append(moves, host.Op{Verb: host.MoveBack, Path: staged(name), To: name})
		}
	}
	return moves, nil
}

func removeStagedTokens() (ops []host.Op) {
	for _, name := range tokenPaths {
		ops = append(ops, removals(staged(name))...)
	}
	return ops
}

// stageTokens is stage for tokenFiles. It marks the host, so that a later run knows why its config has changed.
// restarts is true if a restart follows the operations at once.
func (n *node) stageTokens(ctx context.Context, s *survey, former string, restarts bool) ([]host.Op, error) {
	files, err := n.tokenFiles(s, former)
	if err != nil || len(files) == 0 && !restarts {
		return nil, err
	}
	moves, err := n.stage(ctx, files)
	if err != nil {
		return nil, err
	}
	after := *s
	after.files = maps.Clone(s.files)
	maps.Copy(after.files, files)
	mark := rotationMark{Before: cmp.Or(s.digestBeforeTokens(), s.digest()), After: after.digest()}
	if restarts && former == "" {
		mark.Sent = bootOf(s.status)
	}
	return moves, mark.put(ctx, n.host, tokensMark)
}

// stageStart returns the operations that restart K3s on other tokens.
func (n *node) stageStart(ctx context.Context, s *survey, former string) ([]host.Op, error) {
	ops, err := n.stageTokens(ctx, s, former, true)
	if s.config.server {
		// K3s exits if the file is newer than the datastore's copy, and takes that copy if it is missing.
		ops = append(ops, removals(s.data(serverPasswords))...)
	}
	return append(ops, unitOp(host.Restart, s.unit)), err
}

// digestBeforeTokens is the digest that the host had, if new tokens are all that has changed it since. Otherwise it
// is empty.
func (s *survey) digestBeforeTokens() string {
	if s.newTokens == nil || s.newTokens.After != s.digest() {
		return ""
	}
	return s.newTokens.Before
}
