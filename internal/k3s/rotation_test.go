package k3s

import (
	"slices"
	"strings"
	"testing"

	"github.com/gitopsctl/gitopsctl/internal/k3s/host"
	"github.com/gitopsctl/gitopsctl/internal/k3s/k3sconf"
)

func TestABundleSharesAnAuthorityWithThatOfThePhaseBefore(t *testing.T) {
	has := bundle{"old", "root"}
	wanted := []bundle{trusted: {"old", "root", "new"}, issued: {"new", "old", "root"}, dropped: {"new"}}
	for next := trusted; next <= dropped; next++ {
		want := wanted[next]
		got := has.in(next, "new")
		if !slices.Equal(got, want) || got.phaseOf("new") != next || !got.overlaps(has) {
			t.Errorf("phase %d: got %v, want %v", next, got, want)
		}
		has = got
	}
}

func TestAPhaseEndsOnlyWithItsProof(t *testing.T) {
	const old, next = "-----BEGIN A-----\n-----END A-----\n", "-----BEGIN B-----\n-----END B-----\n"
	a := &authorities{goals: map[string]string{clusterCA: next}, digest: "ours"}
	for name, test := range map[string]struct {
		bundle string
		mark   *rotationMark
		want   phase
	}{
		"untouched":              {old, nil, untrusted},
		"restarted, not proved":  {old + next, &rotationMark{For: "ours", Phase: trusted}, untrusted},
		"saved with CRLF":        {strings.ReplaceAll(old+next, "\n", "\r\n"), nil, trusted},
		"rebooted into a signer": {next + old, &rotationMark{For: "ours", Phase: trusted, Done: true}, trusted},
		"another's mark":         {next + old, &rotationMark{For: "other", Phase: issued, Done: true}, trusted},
		"issued":                 {next + old, &rotationMark{For: "ours", Phase: issued, Done: true}, issued},
		"dropping":               {next, &rotationMark{For: "ours", Phase: dropped}, issued},
		"restored to before":     {old, &rotationMark{For: "ours", Phase: issued, Done: true}, untrusted},
		"through":                {next, nil, dropped},
	} {
		s := &survey{files: host.Files{k3sconf.DataDir + "/" + clusterCA: []byte(test.bundle)}}
		s.newAuthorities = test.mark
		if got := a.phaseOf(s); got != test.want {
			t.Errorf("%s: got phase %d, want %d", name, got, test.want)
		}
	}
}

func TestTokenFilesChangeNothingElseOnAHost(t *testing.T) {
	c, rendered := load(t, "{}")
	n := nodeOf(c, rendered, 0, nil)
	const key = "token-file: " + k3sconf.TokenFile + "\n"
	for config, want := range map[string]string{
		"":                           key,
		"token: old":                 "token: old\n" + key,
		"---\r\nt: old # mine\r\n":   "---\r\nt: old # mine\r\n" + key,
		key:                          "",
		"{token: old}":               "cannot be added",
		"token: old\n---\n":          "cannot be added",
		"token-file: /run/secrets/t": "reads a token from /run/secrets/t",
	} {
		s := &survey{unit: k3sconf.Server, files: host.Files{
			k3sconf.Server.File(): k3sconf.Server.Text(k3sconf.Binary, true), k3sconf.ConfigFile: []byte(config),
		}}
		s.config = parseConfig(s.files, s.unit)
		files, err := n.tokenFiles(s, "")
		if err != nil {
			if want == "" || !strings.Contains(err.Error(), want) {
				t.Errorf("%q: got %v, want %q", config, err, want)
			}
		} else if got := string(files[k3sconf.ConfigFile]); got != want || files[k3sconf.TokenFile] == nil {
			t.Errorf("%q: got %q, want %q", config, files, want)
		}
	}
}
