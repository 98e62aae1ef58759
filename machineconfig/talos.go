package machineconfig

import (
	"runtime"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/siderolabs/talos/pkg/machinery/config"
	"github.com/siderolabs/talos/pkg/machinery/config/generate"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/parallel"
	"github.com/gitopsctl/gitopsctl/internal/plan/redact"
	"github.com/gitopsctl/gitopsctl/internal/version"
)

// nodesPerWorker keeps a small cluster on one worker, since each encodes the shared parts anew.
const nodesPerWorker = 32

// largePatches is the size of a node's patches past which one worker renders all. Encoding takes many times that.
const largePatches = 256 << 10

// maxPatchFindings keeps a file that is no patch at all from filling the screen.
const maxPatchFindings = 50

// talosInput is what the nodes of one cluster are rendered from. It is safe for concurrent use.
type talosInput struct {
	spec *clusters.Cluster
	// contract is the one that machinery generates. With newForm, the result is then raised to the next.
	contract *config.VersionContract
	newForm  bool
	input    *generate.Input
	cilium   string
	redactor func() *redact.Redactor
	// finished is false if patches are still to come.
	finished bool
	// manifests holds the verdict on each distinct inline manifest.
	manifests sync.Map
	// raised holds each distinct result of raising a generated config, and written its documents as they are written.
	raised, written sync.Map
	lastRaised      atomic.Pointer[raisedSettings]
	// faults holds what is wrong with each of those documents.
	faults sync.Map
}

// talosCluster renders those nodes of a cluster that run one version of Talos. It is safe for concurrent use.
type talosCluster struct {
	*talosInput
	// version may be newer than the contract. versionField is the spec's field that has it.
	version      version.Version
	versionField string
	// patches holds each distinct patch, loaded once.
	patches sync.Map
	// blamed remembers which patches may cause a finding.
	blamed sync.Map
}

func renderTalos(c *clusters.Cluster, finished bool) (*Rendered, error) {
	t, problems := newTalosCluster(c)
	if len(problems) > 0 {
		return nil, problems
	}
	t.finished = finished
	byVersion := map[string]*talosCluster{c.Talos.Version: t}
	for _, node := range c.Nodes {
		release := c.VersionOf(node)
		own, err := version.Parse(release)
		if err != nil {
			at := c.Position("nodes." + node.Name + ".talosVersion")
			return nil, clusters.Problems{{Position: at, Message: "talosVersion is not a version"}}
		}
		if byVersion[release] == nil {
			byVersion[release] = &talosCluster{
				talosInput: t.talosInput, version: own, versionField: c.VersionField(node),
			}
		}
	}

	rendered := &Rendered{Nodes: make([]NodeConfig, len(c.Nodes))}
	findings, goesBy := make([][]finding, len(c.Nodes)), make([]names, len(c.Nodes))
	var next atomic.Int64
	var workers parallel.Group
	for range workersFor(c.Nodes) {
		workers.Go(func() {
			var enc encoder
			for i := int(next.Add(1)) - 1; i < len(c.Nodes); i = int(next.Add(1)) - 1 {
				rendered.Nodes[i], goesBy[i], findings[i] = byVersion[c.VersionOf(c.Nodes[i])].render(&c.Nodes[i], &enc)
			}
		})
	}
	workers.Wait()
	if finished {
		t.checkNames(goesBy, findings)
	}

	if problems, rendered.Warnings = t.summarise(findings); len(problems) > 0 {
		return nil, problems
	}
	return rendered, nil
}

func workersFor(nodes []clusters.Node) int {
	for _, node := range nodes {
		size := 0
		for _, p := range node.Patches {
			size += len(p.YAML)
		}
		if size > largePatches {
			return 1
		}
	}
	return min(runtime.GOMAXPROCS(0), 1+len(nodes)/nodesPerWorker)
}

// render returns a node's config, unless one of the findings is an error.
func (t *talosCluster) render(node *clusters.Node, enc *encoder) (_ NodeConfig, _ names, findings []finding) {
	// A patch is untrusted input, and machinery panics on some.
	defer func() {
		if recover() != nil {
			findings = []finding{{
				field: "patches", message: "Talos's library cannot process the patches",
				hint: "look for a null or an empty item",
			}}
		}
	}()

	d, findings := t.build(node, node.Patches)
	if slices.ContainsFunc(findings, finding.isError) {
		return NodeConfig{}, names{}, findings
	}
	inquiry := inquiry{cluster: t, node: node}
	for _, f := range t.check(node, d) {
		if f, real := inquiry.blame(f); real {
			findings = append(findings, f)
		}
	}
	content, err := enc.config(d)
	if err != nil {
		findings = append(findings, finding{field: "patches", message: "the config cannot be encoded"})
	}
	files := []File{{Name: node.Name + ".yaml", Mode: 0o600, Content: content}}
	return NodeConfig{Node: node.Name, Files: files, DroppedRepeats: d.droppedRepeats}, t.namesOf(node, d), findings
}

// build generates a node's config and applies the patches to it.
func (t *talosCluster) build(node *clusters.Node, patches []clusters.Patch) (*draft, []finding) {
	generated, findings := t.generate(node)
	if generated == nil {
		return nil, findings
	}
	patched, loaded := startPatching(node, generated), make([]*patch, len(patches))
	for i, source := range patches {
		loaded[i] = t.load(source)
	}
	for i := 0; i < len(loaded); i++ {
		if applied := patched.applyOperationsAtOnce(loaded[i:]); applied > 0 {
			i += applied - 1
			findings = append(findings, t.followForms(patched)...)
			continue
		}
		p := loaded[i]
		found := p.findings
		if !slices.ContainsFunc(found, finding.isError) {
			found = slices.Concat(found, p.applyTo(patched))
		}
		if slices.ContainsFunc(found, finding.isError) {
			found = slices.DeleteFunc(slices.Clone(found), func(f finding) bool { return f.warning })
		}
		for _, f := range found[:min(len(found), maxPatchFindings)] {
			f.position = t.positionIn(node, i, p, f.line)
			findings = append(findings, f)
		}
		findings = append(findings, t.followForms(patched)...)
	}
	patched.dropIdleInstall()
	d := patched.finish()
	if err := t.view(d); err != nil {
		return nil, append(findings, finding{field: "patches", message: err.Error()})
	}
	if err := t.keepVIPLinkOnDHCP(node, d); err != nil {
		findings = append(findings, finding{field: "interfaces", message: err.Error()})
	}
	return d, findings
}
