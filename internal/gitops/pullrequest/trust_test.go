package pullrequest

import (
	"context"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/siderolabs/talos/pkg/machinery/config"
	talossecrets "github.com/siderolabs/talos/pkg/machinery/config/generate/secrets"
	"go.yaml.in/yaml/v4"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/git"
	"github.com/gitopsctl/gitopsctl/internal/gitops/forge"
	"github.com/gitopsctl/gitopsctl/internal/plan/report"
	"github.com/gitopsctl/gitopsctl/reconcile"
)

// reviewLive reviews a commit of the clone as if a listed user had asked for a live plan.
func (w *world) reviewLive(t *testing.T, head string) *review {
	repo := must(git.Open(w.clone))(t)
	s := &Service{history: newSecretHistory(), store: &store{}, host: w.fleet.host(t)}
	s.host.Repo, s.host.Branch = repo, "main"
	s.host.Tip = func(context.Context) (string, error) { return repo.Resolve("main") }
	p := must(s.propose(t.Context(), forge.PullRequest{State: forge.Open, Head: head, Branch: "main"}))(t)
	return must(s.review(t.Context(), p, command{}, p.affected))(t)
}

func TestTrustChecksComeBeforeAnyKey(t *testing.T) {
	t.Parallel()
	const specFile, secretsFile = "clusters/c/cluster.yaml", "clusters/c/secrets.sops.yaml"
	w := newClone(t)
	read := func(file string) string { return string(must(fs.ReadFile(os.DirFS(w.clone), file))(t)) }
	rotatedAway := read("clusters/a/secrets.sops.yaml")
	w.commit("main", map[string]string{
		"clusters/a/secrets.sops.yaml": encrypted(t, "token: "+secretMarker+"a"),
		"shared.sops.yaml":             encrypted(t, "password: "+secretMarker),
		policyFile:                     testPolicy + "addresses: [127.0.0.0/22]\ndownloadHosts: ['*.example.test']\n",
	})
	theirs, ours := read("clusters/a/secrets.sops.yaml"), read(secretsFile)
	theirValue, _, _ := strings.Cut(theirs, "\n")
	_, ourKeys, _ := strings.Cut(ours, "\n")
	with := func(text string) map[string]string { return map[string]string{specFile: spec("c", 3) + text + "\n"} }
	replace := func(old, text string) map[string]string {
		return map[string]string{specFile: strings.Replace(spec("c", 3), old, text, 1)}
	}
	plus := func(files map[string]string, name, content string) map[string]string {
		files[name] = content
		return files
	}

	// An empty want means that the cluster is planned live.
	cases := map[string]struct {
		files map[string]string
		want  string
	}{
		"a new secret": {map[string]string{secretsFile: encrypted(t, "token: another-long-token")}, ""},
		"its own secrets, renamed": {
			plus(replace("secrets.sops", "moved.sops"), "clusters/c/moved.sops.yaml", ours), "",
		},
		"a node in a listed subnet": {with("  - {name: new, address: 127.0.3.3, role: worker}"), ""},
		"a listed download host":    {with("manifests: [{name: m, url: 'https://files.example.test/m.yaml'}]"), ""},

		"another's secrets, named": {
			replace("secrets.sops", "../a/secrets.sops"), "clusters/a/secrets.sops.yaml",
		},
		"another's secrets, linked": {
			map[string]string{secretsFile: "-> ../a/secrets.sops.yaml"}, "clusters/a/secrets.sops.yaml",
		},
		"another's secrets, copied": {map[string]string{secretsFile: theirs}, "the secrets of clusters/a/"},
		"a copy with CRLF and a BOM": {
			map[string]string{secretsFile: "\uFEFF" + strings.ReplaceAll(theirs, "\n", "\r\n")},
			"the secrets of clusters/a/",
		},
		"one value of another's": {
			map[string]string{secretsFile: theirValue + "\n" + ourKeys}, "the secrets of clusters/a/",
		},
		"a copy from history": {map[string]string{secretsFile: rotatedAway}, "the secrets of clusters/a/"},
		"a shared secret that it lacked": {
			with("secretVars: ../../shared.sops.yaml"), "the secrets of shared.sops.yaml",
		},
		"a link out of the tree": {
			map[string]string{"clusters/c/zone.yaml": "-> ../../../outside.yaml"}, "zone.yaml",
		},
		"a new node address": {replace("127.0.3.2", "127.0.9.2"), "node at 127.0.9.2"},
		"a new previous address": {
			replace("role: worker", "role: worker, previousAddress: 127.0.9.2"), "node at 127.0.9.2",
		},
		"another cluster's node": {replace("127.0.3.2", "127.0.1.2"), "a node of the cluster a"},
		"a new endpoint": {
			with("kubernetes: {endpoint: 'https://127.0.9.9:6443'}"), "endpoint at 127.0.9.9:6443",
		},
		"a new proxy":           {with("proxy: {https: 'http://127.0.9.9:3128'}"), "proxy at 127.0.9.9:3128"},
		"a new snapshot folder": {with("rollout: {snapshots: {dir: /srv/public}}"), "new folder"},
		"a new download host": {
			with("manifests: [{name: m, url: 'http://127.0.9.9/m.yaml'}]"), "127.0.9.9 is not among",
		},
		"a new mirror": {
			with("mirrors: {'https://github.com/': 'http://127.0.9.9/'}"), "127.0.9.9 is not among",
		},
		"a policy of its own": {
			plus(replace("127.0.3.2", "127.0.9.2"), policyFile, testPolicy+"addresses: ['*']\n"), "node at 127.0.9.2",
		},
	}
	for i, name := range slices.Sorted(maps.Keys(cases)) {
		head := w.commit(fmt.Sprint("case", i), cases[name].files)
		t.Run(name, func(t *testing.T) {
			before, want := w.fleet.state("c").opened, cases[name].want
			r := w.reviewLive(t, head)
			shown := strings.ReplaceAll(report.Markdown(r.plans, report.Options{}), "`", "")
			if opened := w.fleet.state("c").opened > before; opened != (want == "") || !strings.Contains(shown, want) {
				t.Errorf("keys used: %t; want %q in:\n%s", opened, want, shown)
			}
		})
	}
}

func TestNoSecretGoesToTheImageFactory(t *testing.T) {
	t.Parallel()
	const talos = `apiVersion: gitopsctl/v1
kind: Cluster
talos: {version: v1.12.6, contract: v1.12, secrets: bundle.sops.yaml}
kubernetes: {version: v1.34.3}
secretVars: secrets.sops.yaml
nodes: [{name: cp, address: 127.0.3.1, role: controlplane}]
`
	w := newClone(t)
	bundle := must(talossecrets.NewBundle(talossecrets.NewClock(), config.TalosVersion1_6))(t) // No slow RSA key.
	w.commit("main", map[string]string{
		"clusters/c/cluster.yaml":     talos,
		"clusters/c/bundle.sops.yaml": encrypted(t, string(must(yaml.Marshal(bundle))(t))),
	})
	for i, c := range []struct{ spec, want string }{
		{
			talos + "defaults: {schematic: {customization: {extraKernelArgs: ['a=${{ secrets.token }}']}}}\n",
			"schematic",
		},
		{strings.Replace(talos, "contract:", "factory: 'https://127.0.9.9', contract:", 1), "127.0.9.9 is not among"},
	} {
		r := w.reviewLive(t, w.commit(fmt.Sprint("case", i), map[string]string{"clusters/c/cluster.yaml": c.spec}))
		if shown := report.Markdown(r.plans, report.Options{}); w.fleet.state("c").opened > 0 ||
			!strings.Contains(shown, c.want) {
			t.Errorf("want %q and no contact, got:\n%s", c.want, shown)
		}
	}
}

func TestLinkedFileAffectsAndConflicts(t *testing.T) {
	t.Parallel()
	w := newClone(t)
	w.commit("main", map[string]string{"clusters/c/zone.yaml": "-> ../../target.yaml", "target.yaml": zone("start")})
	head := w.commit("change", map[string]string{"target.yaml": zone("one"), "notes.md": "Ours."})
	w.commit("main", map[string]string{"notes.md": "Theirs.", "clusters/b/cluster.yaml": ""})
	if r := w.reviewLive(t, head); !slices.Equal(r.affected, []string{"c"}) || r.obstacle() != "" ||
		clusters.Exists(r.after, "b") {
		t.Errorf("affected: %v, obstacle: %q", r.affected, r.obstacle())
	}
	w.commit("main", map[string]string{"target.yaml": zone("two")})
	if r := w.reviewLive(t, head); !slices.Equal(r.conflicts, []string{"target.yaml"}) {
		t.Errorf("conflicts: %v", r.conflicts)
	}
}

func TestWithoutPolicyNobodyApplies(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "github")
	w.push("main", policyFile, "")
	c := w.serve(true)
	c.commit("change", map[string]string{policyFile: testPolicy + "approvals: 0\n"})
	number, _ := c.approved("change", "clusters/c/zone.yaml", zone("one"))
	c.await(number, "plan", "offline diff", "no policy")
	c.refused(operator, number, "gitopsctl apply", "Nobody may apply")
	c.refused(operator, number, "gitopsctl plan", "Nobody may plan")
	if c.fleet.state("c").opened > 0 {
		t.Error("the cluster was contacted")
	}

	// The controller's own policy wins. It does not list the author.
	c.kill()
	c.config.Policy = &Policy{Apply: []string{"@Reviewer"}, Approvals: new(0)}
	c.start()
	head := c.push("change", "clusters/c/zone.yaml", zone("two"))
	shown := c.await(number, "plan", report.ShortCommit(head), "does not list its author")
	head = c.push("change", "clusters/c/zone.yaml", zone("three"))
	c.await(number, "plan", report.ShortCommit(head))
	c.refused(reviewer, number, c.offered(shown), "may not be what you read")
	c.carriedOut(reviewer, number, "gitopsctl plan")
	c.carriedOut(reviewer, number, "gitopsctl apply", "`c`: **applied**")
}

func TestReadPolicy(t *testing.T) {
	for text, want := range map[string]string{
		"\uFEFF---\r\n# Who.\r\n" + strings.ReplaceAll(testPolicy, "\n", "\r\n"): "",
		testPolicy + "aprovals: 2\n":                         "pull-requests.yaml:4",
		testPolicy + "approvals: -1\n":                       "negative",
		testPolicy + "plan: ['*']\n":                         "neither a login",
		testPolicy + "downloadHosts: [https://github.com]\n": "neither a host",
		"apply:\n  - a\n  - b\n - c\n":                       "pull-requests.yaml:4: invalid YAML",
		"apply: [operator]\n":                                "apiVersion",
	} {
		policy, err := readPolicy(fstest.MapFS{policyFile: {Data: []byte(text)}})
		if (err == nil) != (want == "") || !strings.Contains(fmt.Sprint(err), want) ||
			(err == nil) != (len(policy.Apply) == 1) {
			t.Errorf("%q: got %+v and %v, want %q", text, policy, err, want)
		}
	}
}

func TestTrustStartsFromNothing(t *testing.T) {
	t.Parallel()
	w := newClone(t)
	s := &Service{host: w.fleet.host(t)}
	if _, err := s.cluster(os.DirFS(w.clone), "c", trust{}).Plan(t.Context(), reconcile.Request{}); err == nil {
		t.Error("a cluster that nobody examined was planned")
	}

	download := func(host string) map[string]string {
		manifests := "manifests: [{name: m, url: 'https://" + host + "/m.yaml'}]\n"
		return map[string]string{"clusters/c/cluster.yaml": spec("c", 3) + manifests}
	}
	refused := w.reviewLive(t, w.commit("unlisted", download("files.example.test"))).trust[0]
	if refused.accepts != nil || refused.downloads != nil || w.fleet.state("c").opened > 0 {
		t.Errorf("a cluster that failed the checks is left with some trust: %+v", refused)
	}
	passed := w.reviewLive(t, w.commit("listed", download("github.com"))).trust[0]
	if !passed.downloads("github.com") || passed.downloads("files.example.test") {
		t.Error("the downloads are not kept to the policy's hosts")
	}
}
