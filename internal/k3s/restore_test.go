package k3s

import (
	"bytes"
	"crypto/aes"
	"crypto/cipher"
	"crypto/pbkdf2"
	"crypto/sha1" //nolint:gosec // It is K3s's.
	"encoding/base64"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	corev1 "k8s.io/api/core/v1"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/datastore"
	"github.com/gitopsctl/gitopsctl/internal/datastore/datastoretest"
	"github.com/gitopsctl/gitopsctl/internal/driver"
	"github.com/gitopsctl/gitopsctl/internal/k3s/host"
	"github.com/gitopsctl/gitopsctl/internal/k3s/k3sconf"
	"github.com/gitopsctl/gitopsctl/internal/plan"
	"github.com/gitopsctl/gitopsctl/internal/plan/redact"
	"github.com/gitopsctl/gitopsctl/internal/version"
)

const edgeToken = "hunter2-hunter2"

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// sealedUnder is the bootstrap data of a cluster with these tokens.
func sealedUnder(t *testing.T, token, agentToken string) datastoretest.Write {
	passwd := fmt.Appendf(nil, "%s,node,node,k3s:agent\n%s,server,server,k3s:server\n", agentToken, token)
	text, err := json.Marshal(map[string]map[string][]byte{
		"PasswdFile": {"Content": passwd},
		"ServerCA":   {"Content": []byte("the cluster's CA\n")},
	})
	must(t, err)
	key, err := pbkdf2.Key(sha1.New, token, []byte("0123456789abcdef"), 4096, 32)
	must(t, err)
	block, err := aes.NewCipher(key)
	must(t, err)
	gcm, err := cipher.NewGCM(block)
	must(t, err)
	nonce := make([]byte, gcm.NonceSize())
	value := "0123456789abcdef:" + base64.StdEncoding.EncodeToString(gcm.Seal(nonce, nonce, text, nil))
	return datastoretest.Write{Key: bootstrapKey(token), Value: value}
}

func savedNode(name, labels, annotations string) datastoretest.Write {
	return datastoretest.Write{Key: "/registry/minions/" + name, Value: fmt.Sprintf(
		`{"apiVersion":"v1","kind":"Node","metadata":{"name":%q,"labels":{%s},"annotations":{%s}}}`,
		name, labels, annotations)}
}

const serverLabel = `"node-role.kubernetes.io/control-plane":"true"`

func opened(t *testing.T, data []byte) driver.Snapshot {
	saved, err := datastore.Open(t.TempDir(), bytes.NewReader(data))
	must(t, err)
	t.Cleanup(func() { _ = saved.Close() })
	return driver.Snapshot{Name: "saved", Data: saved}
}

// restoreCase is a cluster of the servers s1 and s2 and the agent a1, which run their spec.
type restoreCase struct {
	*observation
	restore driver.Restore
}

func newRestoreCase(t *testing.T, settings map[string]string, writes ...datastoretest.Write) *restoreCase {
	text := "apiVersion: gitopsctl/v1\nkind: Cluster\nk3s: {version: v1.34.3+k3s1, secrets: secrets.yaml}\n" +
		"defaults: {ssh: {user: root}}\nkubernetes: {endpoint: 'https://127.0.0.9:6443'}\nnodes:\n"
	for i, name := range []string{"s1", "s2", "a1"} {
		role := map[byte]string{'s': "controlplane", 'a': "worker"}[name[0]]
		text += fmt.Sprintf("  - {name: %s, address: 127.0.0.%d, role: %s, %s}\n", name, i+2, role, settings[name])
	}
	c, rendered := loadEdge(t, fstest.MapFS{"clusters/edge/cluster.yaml": {Data: []byte(text)}})
	var formers []*driver.Former
	for i := range c.Nodes {
		formers = append(formers, &driver.Former{Index: i, Object: &corev1.Node{}})
	}
	ob, err := Assume(c, c, rendered, rendered, formers, redact.New(c.Sensitive...))
	must(t, err)
	if writes == nil {
		writes = []datastoretest.Write{sealedUnder(t, edgeToken, edgeToken)}
	}
	return &restoreCase{
		observation: ob.(*observation), restore: driver.Restore{Snapshot: opened(t, datastoretest.Etcd(t, writes...))},
	}
}

func (c *restoreCase) propose(t *testing.T) driver.Proposal {
	p, err := c.ProposeRestore(t.Context(), driver.View{}, c.restore)
	must(t, err)
	return p
}

func wantBlocker(t *testing.T, p driver.Proposal, name string, final bool) {
	t.Helper()
	if len(p.Blockers) != 1 || p.Blockers[0].Name != name || p.Blockers[0].Final != final {
		t.Errorf("got %+v, want only %s, final: %v", p.Blockers, name, final)
	}
}

func TestTheBootstrapKeyIsK3ss(t *testing.T) {
	if got := bootstrapKey("abc"); got != "/bootstrap/ba7816bf8f01" {
		t.Errorf("got %s", got)
	}
}

func TestASnapshotIsCheckedAgainstTheTokens(t *testing.T) {
	c, rendered := load(t, "{}")
	c.K3s.Previous = []clusters.PreviousK3sSecrets{{AgentToken: "other"}, {Token: "K10abc::server:former-token"}}
	d := New(c, rendered, nil, Options{Host: func(clusters.Node) host.Host { return nil }})
	damaged := sealedUnder(t, "another-token", "another-token")
	damaged.Key = bootstrapKey(edgeToken)
	for _, test := range []struct {
		name    string
		write   datastoretest.Write
		blocker string
		warns   bool
	}{
		{name: "the spec's", write: sealedUnder(t, edgeToken, edgeToken)},
		{name: "a previous one", write: sealedUnder(t, "former-token", "former-token"), warns: true},
		{name: "another agent token", write: sealedUnder(t, edgeToken, "other"), warns: true},
		{name: "an unknown one", write: sealedUnder(t, "another-token", "other"), blocker: "snapshot-secrets"},
		{name: "damaged", write: damaged, blocker: "snapshot-secrets"},
		{name: "of Talos", write: savedNode("cp1", serverLabel, ""), blocker: "foreign-snapshot"},
	} {
		for _, data := range [][]byte{datastoretest.Etcd(t, test.write), datastoretest.SQLite(t, test.write)} {
			p := d.CheckSnapshot(opened(t, data))
			if test.blocker != "" {
				wantBlocker(t, p, test.blocker, true)
			} else if len(p.Blockers) > 0 || (len(p.Warnings) > 0) != test.warns {
				t.Errorf("%s: got %+v", test.name, p)
			}
			if said := fmt.Sprint(p); strings.Contains(said, edgeToken) || strings.Contains(said, "former-token") {
				t.Errorf("%s: a token shows in %s", test.name, said)
			}
		}
	}
}

func TestEtcdsMinorMustBeTheSnapshots(t *testing.T) {
	server := func(release string) *corev1.Node {
		object := &corev1.Node{}
		object.Labels, object.Status.NodeInfo.KubeletVersion = map[string]string{etcdLabel: "true"}, release
		return object
	}
	const before, after = "v1.33.7+k3s3", "v1.34.3+k3s1"
	for _, test := range []struct {
		contents     contents
		onto         string
		found, final bool
	}{
		{contents{kind: datastore.Etcd, storageVersion: "3.6"}, after, false, false},
		{contents{kind: datastore.Etcd, storageVersion: "3.6"}, before, true, true},
		{contents{kind: datastore.Etcd, nodes: []*corev1.Node{server(before)}}, after, true, false},
		{contents{kind: datastore.Etcd, nodes: []*corev1.Node{server(after), server(before)}}, before, false, false},
		{contents{kind: datastore.SQLite, nodes: []*corev1.Node{server(before)}}, after, false, false},
		{contents{kind: datastore.Etcd}, before, false, false},
	} {
		blocker, found := etcdGap("saved", &test.contents, version.MustParse(test.onto))
		if found != test.found || blocker.Final != test.final {
			t.Errorf("%+v: got %+v, %v", test, blocker, found)
		}
	}
}

func TestWhatBlocksARestore(t *testing.T) {
	sealed := sealedUnder(t, edgeToken, edgeToken)
	t.Run("SQLite for two servers", func(t *testing.T) {
		c := newRestoreCase(t, nil)
		c.restore.Snapshot = opened(t, datastoretest.SQLite(t, sealed))
		wantBlocker(t, c.propose(t), "datastore", true)
	})
	t.Run("an external datastore", func(t *testing.T) {
		const external = "k3sConfig: {datastore-endpoint: 'https://127.0.0.1:2379'}"
		c := newRestoreCase(t, map[string]string{"s1": external, "s2": external})
		wantBlocker(t, c.propose(t), "datastore", true)
	})
	t.Run("other ranges", func(t *testing.T) {
		args := `"k3s.io/node-args":"[\"server\",\"--service-cidr\",\"10.99.0.0/16\"]"`
		wantBlocker(t, newRestoreCase(t, nil, sealed, savedNode("s1", serverLabel, args)).propose(t), "cidr", false)
	})
	t.Run("another data folder", func(t *testing.T) {
		c := newRestoreCase(t, nil)
		c.seen[0].survey.config = parseConfig(c.seen[0].survey.files, k3sconf.Server)
		c.seen[0].survey.config.settings["data-dir"] = []string{"/srv/k3s"}
		wantBlocker(t, c.propose(t), "data-dir", true)
	})
	t.Run("a namesake in another cluster", func(t *testing.T) {
		c := newRestoreCase(t, nil)
		s := c.seen[1].survey
		s.files[s.data(clusterCA)], s.config.token = []byte("their CA"), "their-token"
		wantBlocker(t, c.propose(t), "identity", false)
	})
	t.Run("data of unknown age once the snapshot was loaded", func(t *testing.T) {
		c := newRestoreCase(t, nil)
		c.restore.Stage, c.restore.Founder = driver.RestoreLoaded, "s1"
		wantBlocker(t, c.propose(t), "datastore", true)
	})
}

func TestWhatTheSpecDisablesIsHeldAgainstTheSnapshot(t *testing.T) {
	const disables = "k3sConfig: {disable: [traefik]}"
	settings := map[string]string{"s1": disables, "s2": disables}
	sealed := sealedUnder(t, edgeToken, edgeToken)
	lost := func(args string) (targets []string) {
		server := savedNode("s1", serverLabel, fmt.Sprintf(`"k3s.io/node-args":%q`, args))
		for _, task := range newRestoreCase(t, settings, sealed, server).propose(t).Tasks {
			for _, loss := range task.Losses {
				targets = append(targets, loss.Target)
			}
		}
		return targets
	}
	if got := lost(`["server"]`); !slices.Equal(got, []string{"Traefik", "Traefik's and the Gateway API's routes"}) {
		t.Errorf("a snapshot with Traefik loses %q", got)
	}
	if got := lost(`["server","--disable","traefik"]`); len(got) > 0 {
		t.Errorf("a snapshot without Traefik loses %q", got)
	}

	release := datastoretest.Write{Key: "/registry/secrets/kube-system/sh.helm.release.v1.traefik-crd.v1", Value: "x"}
	c := newRestoreCase(t, settings, sealed, release)
	c.cluster.GatewayAPI = &clusters.GatewayAPI{}
	wantBlocker(t, c.propose(t), "order", false)
	c = newRestoreCase(t, settings, sealed)
	c.cluster.GatewayAPI = &clusters.GatewayAPI{}
	if p := c.propose(t); len(p.Blockers) > 0 {
		t.Errorf("a snapshot from after the CRDs were taken over has the blockers %+v", p.Blockers)
	}
}

func TestARestoreGoesOnWhereTheHostsAre(t *testing.T) {
	const (
		untouched plan.Action = ""
		closed    plan.Action = "closed"
		earlier   plan.Action = "of an earlier restore"
	)
	const all = "upload s1, upload s2, stop s2, stop s1, salvage s2, salvage s1, wipe s2, wipe s1, restore s1, " +
		"rejoin s2, rejoin a1"
	for _, test := range []struct {
		stage  driver.RestoreStage
		s1, s2 plan.Action
		want   string
	}{
		{stage: driver.RestoreBegun, want: all},
		{stage: driver.RestoreBegun, s1: closed, s2: closed, want: all},
		{
			stage: driver.RestoreEmptied, s1: plan.Wipe, s2: plan.Wipe,
			want: "upload s1, upload s2, restore s1, rejoin s2, rejoin a1",
		},
		{
			stage: driver.RestoreEmptied, s1: plan.Rejoin, s2: untouched,
			want: "upload s1, upload s2, stop s2, salvage s2, wipe s2, restore s1, rejoin s2, rejoin a1",
		},
		{
			stage: driver.RestoreLoaded, s1: plan.Rejoin, s2: plan.Wipe,
			want: "upload s1, upload s2, rejoin s1, rejoin s2, rejoin a1",
		},
		{stage: driver.RestoreLoaded, s1: plan.Wipe, s2: plan.Wipe, want: "upload s1, upload s2, restore s1, " +
			"rejoin s2, rejoin a1"},
		{stage: driver.RestoreLoaded, s1: closed, s2: plan.Rejoin, want: "upload s2, rejoin s2, rejoin a1"},
		{
			stage: driver.RestoreLoaded, s1: closed, s2: earlier,
			want: "upload s2, stop s2, salvage s2, wipe s2, rejoin s2, rejoin a1",
		},
	} {
		c := newRestoreCase(t, nil)
		c.restore.Stage = test.stage
		if test.stage > driver.RestoreBegun {
			c.restore.Founder = "s1"
		}
		for i, reached := range []plan.Action{test.s1, test.s2} {
			switch s := c.seen[i].survey; reached {
			case untouched:
			case closed:
				s.last = &journal{ID: "2", Action: plan.Rejoin, Started: "boot"}
			case earlier:
				s.last = &journal{ID: "1", Action: plan.Rejoin, Started: "boot"}
			case plan.Wipe:
				s.last, s.status.State, s.facts.Exists = &journal{ID: "2", Action: reached}, "inactive", nil
			default:
				s.last = &journal{ID: "2", Action: reached}
			}
		}
		p := c.propose(t)
		var steps []string
		for _, task := range p.Tasks {
			steps = append(steps, string(task.Action)+" "+task.Node)
		}
		if got := strings.Join(steps, ", "); got != test.want || len(p.Blockers) > 0 {
			t.Errorf("%+v: got %q and %+v", test, got, p.Blockers)
		}
	}
}

func TestOnlyTheNodesOfMachinesThatAreGoneAreDeleted(t *testing.T) {
	c := newRestoreCase(t, nil, sealedUnder(t, edgeToken, edgeToken),
		savedNode("s1", serverLabel, ""), savedNode("s2", serverLabel, ""), savedNode("a1", "", ""),
		savedNode("former-server", serverLabel, ""), savedNode("former-agent", "", ""), savedNode("theirs", "", ""))
	c.restore.Snapshot.Origin = &datastore.Origin{Nodes: []datastore.Node{{Name: "a1"}, {Name: "former-agent"}}}
	for _, want := range []string{"Nodes former-agent, former-server", "Nodes former-agent, former-server, s2"} {
		tasks := c.propose(t).Tasks
		restore := tasks[slices.IndexFunc(tasks, func(t driver.Task) bool { return t.Action == plan.Restore })]
		if !strings.HasSuffix(restore.Summary, want) {
			t.Errorf("got %q, want %q", restore.Summary, want)
		}
		c.seen[1].presence, c.seen[2].presence = driver.Unreachable, driver.Unreachable
	}
}

func TestTheResetsUnitKeepsTextAsTextAndTokensOut(t *testing.T) {
	const dir = `/srv/it's "k3s" $HOME 100%`
	s := &survey{unit: k3sconf.Server, files: host.Files{
		k3sconf.Server.File():                 k3sconf.Server.Text("/bin/true", true),
		k3sconf.Server.EnvFile():              []byte("HTTPS_PROXY=http://proxy.example.test\n"),
		k3sconf.Server.DropInDir() + "x.conf": []byte("ExecStart=\nExecStart=/bin/true server -t theirs --node-ip ::1"),
	}}
	s.config = parseConfig(s.files, s.unit)
	unit, env := resetFiles(s, dir+"/snapshot", `to$ken"`, 600)
	want := `ExecStart="/bin/true" server "--cluster-reset=true" ` +
		`"--cluster-reset-restore-path=/srv/it's \"k3s\" $$HOME 100%%/snapshot" ` +
		`"--etcd-s3=false" "--node-ip=::1" "--server="` + "\nTimeoutStartSec=600\n"
	if !strings.Contains(string(unit), want) {
		t.Errorf("got\n%s", unit)
	}
	if got := k3sconf.ParseEnv(env); got["K3S_TOKEN"] != `to$ken"` || got["HTTPS_PROXY"] == "" {
		t.Errorf("got %q", got)
	}
	analyze, err := exec.LookPath("systemd-analyze")
	must(t, err)
	file := filepath.Join(t.TempDir(), resetUnit)
	must(t, os.WriteFile(file, unit, 0o600))
	verify := exec.CommandContext(t.Context(), analyze, "verify", "--man=no", "--generators=no", file)
	if out, _ := verify.CombinedOutput(); bytes.Contains(out, []byte(resetUnit)) {
		t.Errorf("systemd-analyze says: %s", out)
	}
}

func TestANodePasswordIsToldFromAnother(t *testing.T) {
	// This is from Python's hashlib.scrypt, at K3s's costs.
	const hash = "$1:73616c7473616c74:15:8:1:" +
		"/T9lcxL/PciEjoGiPeLBheQEAI0Aon8FJ4XaTbIpMCPuxx1dDRqZYsE0Oeuu/AgePveNyjpwLrciPHRwNo7w8g"
	for _, test := range []struct {
		hash, password string
		want           bool
	}{
		{hash, "password", true}, {hash, "another", false}, {hash, "", false}, {"", "password", false},
		{strings.Replace(hash, ":15:", ":40:", 1), "password", false},
	} {
		if got := isHashOf(test.hash, []byte(test.password)); got != test.want {
			t.Errorf("%+v: got %v", test, got)
		}
	}
}

func TestEachSecretHasADigestOfItsOwn(t *testing.T) {
	c := newRestoreCase(t, nil)
	s := c.seen[0].survey
	s.files[s.data(serverToken)] = []byte("K10abc::server:" + edgeToken + "\n")
	before := c.Secrets()
	s.files[s.data(serverToken)] = []byte("K10abc::server:another-token\n")
	after := c.Secrets()
	if len(before) != 2 || before[0].Name != "server token" || before[0] == after[0] || before[1] != after[1] ||
		strings.Contains(fmt.Sprint(before), edgeToken) {
		t.Errorf("got %v, and then %v", before, after)
	}
}
