package clusters

import (
	"cmp"
	"fmt"
	"regexp"
	"strings"

	"github.com/gitopsctl/gitopsctl/internal/spec"
	"github.com/gitopsctl/gitopsctl/internal/version"
	"github.com/gitopsctl/gitopsctl/internal/yaml/yamltree"
)

const defaultFactory = "https://factory.talos.dev"

// cluster resolves what does not depend on the nodes.
func (l *loader) cluster(file *spec.File, tree *yamltree.Node) *Cluster {
	c := &Cluster{
		Folder: l.folder, Name: cmp.Or(file.Name, l.folder), Labels: file.Labels, After: file.After,
		Prune: Prune(file.Prune),
		Sync:  Sync{Manual: file.Sync.Policy == "manual", CorrectDrift: file.Sync.Drift == "correct"},
	}
	if strings.ContainsFunc(c.Name, func(r rune) bool { return r < ' ' }) || len(c.Name) > 253 {
		l.fail(tree.Near("name"), "", "name must be one line of at most 253 characters")
	}
	l.checkLabels(file.Labels, tree.Get("labels"))
	l.checkAfter(tree.Get("after"))
	switch l.decoder.Distribution {
	case "talos":
		l.talos(c, file, tree)
	case "k3s":
		l.k3s(c, file, tree)
	}
	l.addOns(c, file, tree)
	l.mirrors(c, tree.Get("mirrors"))
	l.lock(c)
	return c
}

var releasePattern = regexp.MustCompile(`^v?\d+\.\d+\.\d+`)

// release reads a version with all three numbers. It is false if the value is absent or wrong.
func (l *loader) release(n *yamltree.Node, path, example string) (version.Version, bool) {
	if n.Text() == "" {
		return version.Version{}, false
	}
	v, err := version.Parse(n.Value)
	if err != nil || !releasePattern.MatchString(n.Value) {
		l.reject(n, "write it in full, such as "+example, "%s %.40q is not a release", path, n.Value)
	}
	return v, !l.rejected[n]
}

func (l *loader) talos(c *Cluster, file *spec.File, tree *yamltree.Node) {
	section := tree.Get("talos")
	c.Talos = &Talos{Factory: strings.TrimRight(cmp.Or(file.Talos.Factory, defaultFactory), "/")}
	l.checkURL(section.Get("factory"), "talos.factory", "https", "http")
	l.talosSecrets(c, section.Get("secrets"))

	talos, talosOK := l.talosRelease(section.Get("version"), "talos.version")
	c.Talos.Version = talos.String()

	if contract, ok := l.contract(section.Get("contract")); ok {
		c.Talos.Contract = contract.MinorString()
		if talosOK && contract.CompareMinor(talos) > 0 {
			l.fail(section.Get("contract"), "upgrade Talos first, and move the contract in a later commit",
				"talos.contract %s is newer than talos.version %s", c.Talos.Contract, talos)
		}
	}

	at := tree.Get("kubernetes").Get("version")
	if at.Text() == "" {
		l.fail(tree.Near("kubernetes.version"), "add it, such as v1.34.3", "kubernetes.version is required for Talos")
	}
	kubernetes, ok := l.release(at, "kubernetes.version", "v1.34.3")
	c.Kubernetes.Version = kubernetes.String()
	if ok && talosOK {
		l.checkTalosRuns(at, talos, kubernetes)
	}
}

func (l *loader) talosRelease(n *yamltree.Node, path string) (version.Version, bool) {
	talos, ok := l.release(n, path, "v1.12.6")
	if _, _, known := version.KubernetesRange(talos); ok && !known {
		l.reject(n, "", "Talos %s is not supported: this gitopsctl knows v1.%d to v1.%d",
			talos, version.OldestContract, version.NewestManaged)
		return talos, false
	}
	return talos, ok
}

func (l *loader) checkTalosRuns(at *yamltree.Node, talos, kubernetes version.Version) {
	if oldest, newest, _ := version.KubernetesRange(talos); !version.TalosRuns(talos, kubernetes) {
		l.fail(at, fmt.Sprintf("Talos %s runs Kubernetes %s to %s",
			talos.MinorString(), oldest.MinorString(), newest.MinorString()),
			"Kubernetes %s is not supported by Talos %s", kubernetes, talos)
	}
}

func (l *loader) contract(n *yamltree.Node) (version.Version, bool) {
	if n.Text() == "" {
		return version.Version{}, false
	}
	v, err := version.Parse(n.Value)
	if err != nil || v.Major != 1 || v.Minor < version.OldestContract || v.Minor > version.NewestContract {
		l.reject(n, fmt.Sprintf("use v1.%d to v1.%d; a newer Talos runs an older contract",
			version.OldestContract, version.NewestContract),
			"talos.contract %.40q is not supported", n.Value)
	}
	return v, !l.rejected[n]
}

var k3sBuildPattern = regexp.MustCompile(`^k3s\d+$`)

func (l *loader) k3sRelease(n *yamltree.Node, path string) (version.Version, bool) {
	v, ok := l.release(n, path, "v1.32.0+k3s1")
	if ok && !k3sBuildPattern.MatchString(v.Build) {
		l.reject(n, "write it as K3s names its releases, such as v1.32.0+k3s1", "%s %s has no +k3s number", path, v)
		return v, false
	}
	return v, ok
}

func (l *loader) k3s(c *Cluster, file *spec.File, tree *yamltree.Node) {
	v, _ := l.k3sRelease(tree.Get("k3s").Get("version"), "k3s.version")
	c.K3s = &K3s{Version: v.String(), EmbeddedEtcd: file.K3s.EmbeddedEtcd}
	c.K3s.Registries = l.registries(file.Registries, tree.Get("registries"))
	l.k3sSecrets(c, tree.Get("k3s").Get("secrets"))
}
