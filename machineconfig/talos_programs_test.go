package machineconfig

import (
	"context"
	"crypto/tls"
	"crypto/x509/pkix"
	"encoding/base64"
	"fmt"
	"maps"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/siderolabs/talos/pkg/machinery/config"
	"github.com/siderolabs/talos/pkg/machinery/config/generate/secrets"
	yamlv4 "go.yaml.in/yaml/v4"
	"sigs.k8s.io/yaml"

	"github.com/gitopsctl/gitopsctl/internal/lab/sim"
)

type object = map[string]any

// judged is a control plane's patch, with our verdict on it and the real program's last words. Both are empty if
// the patch is sound.
type judged struct{ name, patch, ours, theirs string }

// newContract reports whether the case is for contract v1.14.
func (j judged) newContract() bool { return strings.HasPrefix(j.name, "v1.14") }

// court runs real programs on loopback, with files in one folder.
type court struct {
	dir    string
	subnet *sim.Subnet
	ca     sim.KeyPair
	bundle []byte
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newCourt(t *testing.T) *court {
	c := &court{dir: t.TempDir()}
	var err error
	c.subnet, err = sim.NewSubnet()
	must(t, err)
	t.Cleanup(c.subnet.Close)
	c.ca, err = sim.NewCA("kubernetes")
	must(t, err)
	server, err := c.ca.Issue(pkix.Name{CommonName: "kube-apiserver"}, "kubernetes")
	must(t, err)
	must(t, os.WriteFile(filepath.Join(c.dir, "server.crt"), server.Cert, 0o600))
	must(t, os.WriteFile(filepath.Join(c.dir, "server.key"), server.Key, 0o600))
	c.write(t, "kubeconfig", object{
		"apiVersion": "v1", "kind": "Config", "current-context": "c",
		"clusters": []object{{"name": "c", "cluster": object{"server": "https://" + c.subnet.Address(1) + ":6443"}}},
		"contexts": []object{{"name": "c", "context": object{"cluster": "c"}}},
	})
	// This contract's keys are quick to make.
	bundle, err := secrets.NewBundle(secrets.NewClock(), config.TalosVersion1_6)
	must(t, err)
	c.bundle, err = yamlv4.Marshal(bundle)
	must(t, err)
	return c
}

func (c *court) write(t *testing.T, name string, content object) string {
	text, err := yaml.Marshal(content)
	must(t, err)
	must(t, os.WriteFile(filepath.Join(c.dir, name), text, 0o600))
	return filepath.Join(c.dir, name)
}

func (c *court) start(t *testing.T, program string, args ...string) *sim.Process {
	command := exec.Command(program, args...)
	command.Dir, command.Env = c.dir, []string{"GOGC=400"}
	process, err := sim.StartProcess(command, filepath.Join(t.TempDir(), "log"))
	must(t, err)
	t.Cleanup(process.Kill)
	return process
}

// hear checks our verdict, and returns the config whether or not we refuse it.
func (c *court) hear(t *testing.T, test judged) *draft {
	minor, refusal := 13, "error: a.yaml:1: …"
	if test.newContract() {
		minor, refusal = 14, "error: a.yaml:…"
	}
	fleet := onControlPlanes(minor, strings.ReplaceAll(test.patch, "DIR", c.dir))
	fleet.files["secrets.yaml"] = string(c.bundle)
	spec := fleet.load(t)
	spec.Placeholders, spec.Talos.Version = false, fmt.Sprintf("v1.%d.9", minor)
	if test.ours != "" {
		test.ours = refusal + test.ours
	}
	wantVerdict(t, verdictOn(spec), test.ours)
	cluster, problems := newTalosCluster(spec)
	if problems != nil {
		t.Fatal(problems)
	}
	d, _ := cluster.build(&spec.Nodes[0], spec.Nodes[0].Patches)
	return d
}

func wantOutcome(t *testing.T, err error, want string) {
	t.Helper()
	if (err == nil) != (want == "") || !strings.Contains(fmt.Sprint(err), want) {
		t.Errorf("want the program to say %q, got: %v", want, err)
	}
}

// apiServerFiles puts the API server's files together as Talos's controllers do, and returns their flags.
func (c *court) apiServerFiles(t *testing.T, machine config.Provider) []string {
	const group = "apiserver.config.k8s.io/"
	cluster := machine.Cluster()
	var plugins, authorizers []object
	for _, plugin := range cluster.APIServer().AdmissionControl() {
		plugins = append(plugins, object{"name": plugin.Name(), "configuration": plugin.Configuration()})
	}
	for _, a := range cluster.APIServer().AuthorizationConfig() {
		authorizers = append(authorizers, object{"type": a.Type(), "name": a.Name(), "webhook": a.Webhook()})
	}
	for i, kind := range []string{"Node", "RBAC"} {
		if !slices.ContainsFunc(authorizers, func(a object) bool { return a["type"] == kind }) {
			authorizers = slices.Insert(authorizers, i, object{"type": kind, "name": strings.ToLower(kind)})
		}
	}
	providers := []object{{"secretbox": object{"keys": []object{
		{"name": "key2", "secret": cluster.SecretboxEncryptionSecret()},
	}}}}
	if key := cluster.AESCBCEncryptionSecret(); key != "" {
		providers = append(providers, object{"aescbc": object{"keys": []object{{"name": "key1", "secret": key}}}})
	}
	providers = append(providers, object{"identity": object{}})
	return []string{
		"--admission-control-config-file=" + c.write(t, "admission.yaml",
			object{"apiVersion": group + "v1", "kind": "AdmissionConfiguration", "plugins": plugins}),
		"--audit-policy-file=" + c.write(t, "audit.yaml", cluster.APIServer().AuditPolicy()),
		"--authorization-config=" + c.write(t, "authorization.yaml",
			object{"apiVersion": group + "v1beta1", "kind": "AuthorizationConfiguration", "authorizers": authorizers}),
		"--encryption-provider-config=" + c.write(t, "encryption.yaml", object{
			"apiVersion": "v1", "kind": "EncryptionConfig",
			"resources": []object{{"resources": []string{"secrets"}, "providers": providers}},
		}),
	}
}

// newAPIServerFiles is apiServerFiles for the documents of Talos 1.14, which a node hands on as they are.
func (c *court) newAPIServerFiles(t *testing.T, d *draft) []string {
	const group = "apiserver.config.k8s.io/"
	read := func(kind string) (documents []object) {
		for _, document := range d.written.OfKind(kind) {
			var fields object
			must(t, document.Node.Decode(&fields))
			delete(fields, "apiVersion")
			delete(fields, "kind")
			documents = append(documents, fields)
		}
		return documents
	}
	file := func(kind, key string, header object) object {
		for _, document := range read(kind) {
			maps.Copy(header, document[key].(object))
			return header
		}
		return nil
	}
	return []string{
		"--admission-control-config-file=" + c.write(t, "admission.yaml", object{
			"apiVersion": group + "v1", "kind": "AdmissionConfiguration", "plugins": read("KubeAdmissionControlConfig"),
		}),
		"--audit-policy-file=" + c.write(t, "audit.yaml", file("KubeAuditPolicyConfig", "configuration", object{})),
		"--authentication-config=" + c.write(t, "authentication.yaml", file("KubeAuthenticationConfig", "configuration",
			object{"apiVersion": group + "v1beta1", "kind": "AuthenticationConfiguration"})),
		"--authorization-config=" + c.write(t, "authorization.yaml", object{
			"apiVersion": group + "v1beta1", "kind": "AuthorizationConfiguration",
			"authorizers": read("KubeAuthorizerConfig"),
		}),
		"--encryption-provider-config=" + c.write(t, "encryption.yaml", file("KubeEtcdEncryptionConfig", "config",
			object{"apiVersion": group + "v1", "kind": "EncryptionConfiguration"})),
	}
}

func TestTheRealAPIServerAgrees(t *testing.T) {
	t.Parallel()
	c := newCourt(t)
	etcd, peer := "http://"+c.subnet.Address(1)+":2379", "http://"+c.subnet.Address(1)+":2380"
	c.start(t, "etcd", "--data-dir=etcd", "--unsafe-no-fsync", "--listen-client-urls="+etcd,
		"--advertise-client-urls="+etcd, "--listen-peer-urls="+peer, "--initial-advertise-peer-urls="+peer,
		"--initial-cluster=default="+peer)
	client := http.Client{Transport: &http.Transport{
		TLSClientConfig: &tls.Config{RootCAs: c.ca.Pool(), ServerName: "kubernetes"},
	}}
	defer client.CloseIdleConnections()

	server := func(settings string) string { return "cluster: {apiServer: {" + settings + "}}\n" }
	podSecurity := func(settings string) string {
		return server("admissionControl: [{name: PodSecurity, configuration: {" + settings + "}}]")
	}
	audit := func(rules string) string {
		return server("auditPolicy: {apiVersion: audit.k8s.io/v1, kind: Policy, rules: [" + rules + "]}")
	}
	key := func(size int) string { return base64.StdEncoding.EncodeToString(make([]byte, size)) }
	webhook := server("authorizationConfig: [{type: Webhook, name: hook, webhook: {timeout: 3s, " +
		"subjectAccessReviewVersion: v1, failurePolicy: NoOpinion, " +
		"connectionInfo: {type: KubeConfigFile, kubeConfigFile: DIR/kubeconfig}}}]")
	everything := strings.Join([]string{
		podSecurity("exemptions: {namespaces: [kube-system, storage], usernames: [a, a], runtimeClasses: [b, b]}"),
		audit("{level: None, nonResourceURLs: [/healthz*]}, {level: Request, resources: [{resources: [pods]}]}"),
		webhook, webhook, "cluster: {aescbcEncryptionSecret: '" + key(16) + "'}\n",
	}, "---\n")

	for i, test := range []judged{
		{name: "as generated", patch: "debug: false"},
		{name: "with repeats and every file patched", patch: everything},
		{"a level", podSecurity("defaults: {enforce: Privileged}"), "defaults.enforce", "enforce: must be"},
		{"a misplaced key", podSecurity("namespaces: [a]"), `"namespaces"`, "unknown field"},
		{"a pattern", podSecurity("exemptions: {namespaces: [kube-*]}"), "namespaces[1]", "namespaces[1]"},
		{"a policy without a kind", server("auditPolicy: {rules: [{level: None}]}"), "kind: Policy", "policy file"},
		{"a policy without rules", audit(""), "no rules", "0 rules"},
		{"an audit level", audit("{level: All}"), "rules[0].level", "rules[0].level"},
		{
			"a name that Talos needs", strings.Replace(webhook, "name: hook", "name: rbac", 1),
			`"rbac"`, "Duplicate value",
		},
		{
			"a second RBAC", server("authorizationConfig: [{type: RBAC, name: a}, {type: RBAC, name: b}]"),
			"RBAC", "Duplicate value",
		},
		{"half a webhook", strings.Replace(webhook, "timeout: 3s, ", "", 1), "webhook.timeout", "timeout"},
		{"a short key", "cluster: {secretboxEncryptionSecret: '" + key(16) + "'}", "32 bytes", "expected length"},
		{name: "v1.14 as generated", patch: "debug: false"},
		{"v1.14 without authentication", without("KubeAuthenticationConfig"), "would not start", "authentication"},
		{
			"v1.14 without authorizers",
			without("KubeAuthorizerConfig/node") + "---\n" + without("KubeAuthorizerConfig/rbac"),
			"no KubeAuthorizerConfig", "at least one authorization mode",
		},
		{
			"v1.14 with half an issuer", document("KubeAuthenticationConfig") + "configuration: {jwt: [{issuer: " +
				"{url: 'https://127.0.0.1', audiences: [a]}, claimMappings: {username: {claim: a}}}]}",
			"a prefix", "prefix is required",
		},
		{
			"v1.14 with a stray key", document("KubeEtcdEncryptionConfig") + "config: {providers: []}",
			"unknown field", "unknown field",
		},
	} {
		t.Run(test.name, func(t *testing.T) {
			host := c.subnet.Address(10 + i)
			var files []string
			if d := c.hear(t, test); test.newContract() {
				files = c.newAPIServerFiles(t, d)
			} else {
				files = append(c.apiServerFiles(t, d.known), "--anonymous-auth=false")
			}
			process := c.start(t, "kube-apiserver", append(files,
				"--etcd-servers="+etcd, "--bind-address="+host, "--advertise-address="+host,
				"--endpoint-reconciler-type=none", "--tls-cert-file=server.crt", "--tls-private-key-file=server.key",
				"--service-account-key-file=server.key", "--service-account-signing-key-file=server.key",
				"--service-account-issuer=https://kubernetes.default.svc", "--service-cluster-ip-range=10.96.0.0/16",
				"--enable-admission-plugins=NodeRestriction", "--audit-log-path=audit.log",
				"--enable-priority-and-fairness=false", "--watch-cache=false")...)
			ctx, cancel := context.WithTimeout(t.Context(), 3*time.Minute)
			defer cancel()
			// It serves only once it has read all of its files.
			wantOutcome(t, process.Await(ctx, func() error {
				request, err := http.NewRequestWithContext(ctx, http.MethodGet, "https://"+host+":6443/", nil)
				must(t, err)
				response, err := client.Do(request)
				if err != nil {
					return err
				}
				return response.Body.Close()
			}), test.theirs)
		})
	}
}

func TestTheRealSchedulerAgrees(t *testing.T) {
	t.Parallel()
	c := newCourt(t)
	scheduler := func(settings string) string { return "cluster: {scheduler: {config: {" + settings + "}}}\n" }
	profile := func(plugins string) string {
		return scheduler("profiles: [{schedulerName: default-scheduler, pluginConfig: [" + plugins + "]}]")
	}
	const spread = "{name: PodTopologySpread, args: {defaultingType: List, defaultConstraints: " +
		"[{maxSkew: 1, topologyKey: kubernetes.io/hostname, whenUnsatisfiable: ScheduleAnyway}]}}"
	const fit = "{name: NodeResourcesFit, args: {scoringStrategy: {type: MostAllocated}}}"
	for _, test := range []judged{
		{name: "as generated", patch: "debug: false"},
		{name: "a repeated profile", patch: profile(spread+", "+fit) + "---\n" + profile(spread+", "+fit)},
		{"two profiles of one name", profile(spread) + "---\n" + profile(fit), "default-scheduler", "Duplicate value"},
		{"an unknown key", scheduler("profile: []"), `"profile"`, "unknown field"},
		{"a wrong type", scheduler("parallelism: many"), "parallelism", "parallelism"},
		{"a percentage", scheduler("percentageOfNodesToScore: 101"), "percentageOfNodes", "percentageOfNodes"},
		{"a plugin twice", profile(fit + ", " + fit), "NodeResourcesFit", "Duplicate value"},
		{"a plugin's key", profile("{name: NodeResourcesFit, args: {type: a}}"), `"type"`, "unknown field"},
		{
			"constraints that are not used", profile(strings.Replace(spread, "defaultingType: List, ", "", 1)),
			"defaultingType: List", "defaultingType",
		},
	} {
		t.Run(test.name, func(t *testing.T) {
			file := object{
				"apiVersion": "kubescheduler.config.k8s.io/v1", "kind": "KubeSchedulerConfiguration",
				"clientConnection": object{"kubeconfig": "kubeconfig"},
			}
			maps.Copy(file, c.hear(t, test).known.Cluster().Scheduler().Config())
			// It sets up its profiles and plugins, writes them out, and ends.
			command := exec.CommandContext(t.Context(), "kube-scheduler", "--secure-port=0",
				"--config="+c.write(t, "scheduler.yaml", file), "--write-config-to=effective.yaml")
			command.Dir, command.Env = c.dir, []string{"GOGC=400"}
			output, err := command.CombinedOutput()
			if err != nil {
				err = fmt.Errorf("%w: %s", err, output)
			}
			wantOutcome(t, err, test.theirs)
		})
	}
}
