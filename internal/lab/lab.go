// Package lab runs a fleet on loopback: simulated machines around real API servers, and a
// git repository that describes them.
//
// It listens and connects on loopback only. It starts Kubernetes's control plane, git, Gitea and shells, and
// writes to its own folder and to temporary ones. Only tests and gitopsctl-lab import it.
package lab

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"filippo.io/age"
	"golang.org/x/sync/errgroup"

	"github.com/gitopsctl/gitopsctl/internal/lab/hosting"
	"github.com/gitopsctl/gitopsctl/internal/lab/sim"
)

// distributions start a cluster's machines and write its spec. Those of different clusters run at once.
var distributions = map[string]func(context.Context, *Cluster) error{
	"talos": startTalos,
	"k3s":   startK3s,
}

// forges start once the repository has its first commit.
var forges = map[string]func(context.Context, *Lab) error{"gitea": startGitea}

// Options describes a lab. The zero value, with a Dir, is one Talos node.
type Options struct {
	// Dir gets all of the lab's files. It must be empty or missing.
	Dir string
	// Distro is "talos" or "k3s". With a list, such as "talos,k3s", the clusters take turns.
	Distro        string
	Clusters      int
	ControlPlanes int
	Workers       int
	// Blank leaves the spec's machines unconfigured, and the cluster unfounded.
	Blank bool
	// Spares is the number of blank machines that the spec does not name.
	Spares int
	// TalosVersion, KubernetesVersion and K3sVersion are what the machines start on.
	TalosVersion      string
	KubernetesVersion string
	K3sVersion        string
	// TalosContract is the spec's talos.contract. The default is that of TalosVersion, and at most v1.12.
	TalosContract string
	// K3sInstaller sets K3s hosts up as its install script would, and not as gitopsctl does.
	K3sInstaller bool
	// RebootTime is how long a machine stays dark. The other delays follow from it.
	RebootTime time.Duration
	// Forge is "gitea", or empty for none.
	Forge string
	// MemoryAPI replaces each real control plane with a small stand-in, for benchmarks.
	MemoryAPI bool
}

const maxMachines = 200

func (o *Options) complete() (err error) {
	o.Distro = cmp.Or(o.Distro, "talos")
	distros := strings.Split(o.Distro, ",")
	o.Clusters, o.ControlPlanes = cmp.Or(o.Clusters, len(distros)), cmp.Or(o.ControlPlanes, 1)
	o.RebootTime = cmp.Or(o.RebootTime, 500*time.Millisecond)
	for _, distro := range distros {
		if distributions[distro] == nil {
			return fmt.Errorf("unknown distribution %q: use talos or k3s", distro)
		}
	}
	switch {
	case o.Dir == "":
		return errors.New("the lab needs a folder")
	case o.Forge != "" && forges[o.Forge] == nil:
		return fmt.Errorf("unknown forge %q: use gitea", o.Forge)
	case min(o.Clusters, o.ControlPlanes, o.Workers, o.Spares) < 0 || o.RebootTime < 0:
		return errors.New("a number of clusters or machines, or a time, is negative")
	case o.ControlPlanes+o.Workers+o.Spares > maxMachines:
		return fmt.Errorf("a cluster has room for %d machines", maxMachines)
	}
	if entries, _ := os.ReadDir(o.Dir); slices.ContainsFunc(entries, isLabFile) {
		return fmt.Errorf("%s already holds a lab's files: remove them or choose another folder", o.Dir)
	}
	o.Dir, err = filepath.Abs(o.Dir)
	return err
}

func isLabFile(entry os.DirEntry) bool {
	return slices.Contains([]string{"repo", "run", "env", "ready", "events.jsonl"}, entry.Name())
}

// Lab is a running fleet.
type Lab struct {
	Options Options
	// Repo is the fleet repository, on branch main.
	Repo     string
	Clusters []*Cluster
	Events   *sim.Events
	Web      *Web
	// Identity decrypts the repository's secrets.
	Identity *age.X25519Identity
	// Gitea hosts Repo, if the options ask for it.
	Gitea *hosting.GiteaRepository

	mu      sync.Mutex
	env     []string
	closers []func()
}

// Up starts a lab, and returns once it is ready. The context only limits the start.
func Up(ctx context.Context, options Options) (*Lab, error) {
	if err := options.complete(); err != nil {
		return nil, err
	}
	l := &Lab{Options: options, Repo: filepath.Join(options.Dir, "repo"), Events: &sim.Events{}}
	for _, step := range []func(context.Context) error{
		l.prepare, l.startWeb, l.startClusters, l.commit, l.startForge, l.announce,
	} {
		if err := step(ctx); err != nil {
			l.Close()
			return nil, err
		}
	}
	return l, nil
}

func (l *Lab) prepare(context.Context) error {
	if err := l.WriteFile("events.jsonl", nil); err != nil {
		return err
	}
	log, err := os.OpenFile(l.Path("events.jsonl"), os.O_WRONLY|os.O_APPEND, 0)
	if err != nil {
		return err
	}
	l.Events.Log = log
	l.OnClose(func() { _ = log.Close() })

	if l.Identity, err = age.GenerateX25519Identity(); err != nil {
		return err
	}
	l.Export("SOPS_AGE_KEY_FILE", l.Path("age.key"))
	return errors.Join(
		l.WriteFile("age.key", []byte(l.Identity.String()+"\n")),
		l.WriteFile("repo/.sops.yaml", fmt.Appendf(nil, "creation_rules:\n  - age: %s\n", l.Identity.Recipient())),
	)
}

func (l *Lab) startClusters(ctx context.Context) error {
	distros := strings.Split(l.Options.Distro, ",")
	for i := range l.Options.Clusters {
		cluster, err := l.newCluster(i, distros[i%len(distros)])
		if err != nil {
			return err
		}
		l.Clusters = append(l.Clusters, cluster)
	}
	group, ctx := errgroup.WithContext(ctx)
	for _, cluster := range l.Clusters {
		group.Go(func() error {
			if err := cluster.start(ctx); err != nil {
				return fmt.Errorf("cluster %s: %w", cluster.Name, err)
			}
			return nil
		})
	}
	return group.Wait()
}

func (l *Lab) startForge(ctx context.Context) error {
	if l.Options.Forge == "" {
		return nil
	}
	return forges[l.Options.Forge](ctx, l)
}

// announce writes the files by which other programs find the lab.
func (l *Lab) announce(context.Context) error {
	if err := errors.Join(l.writeKubeconfig(), l.writeInventory()); err != nil {
		return err
	}
	var script []byte
	for _, pair := range l.Env() {
		name, value, _ := strings.Cut(pair, "=")
		script = fmt.Appendf(script, "export %s='%s'\n", name, strings.ReplaceAll(value, "'", `'\''`))
	}
	if err := l.WriteFile("env", script); err != nil {
		return err
	}
	l.OnClose(func() { _ = os.Remove(l.Path("ready")) })
	return l.WriteFile("ready", nil)
}

// Path returns the path of a file in the lab's folder.
func (l *Lab) Path(name ...string) string {
	return filepath.Join(l.Options.Dir, filepath.Join(name...))
}

// WriteFile writes a private file in the lab's folder.
func (l *Lab) WriteFile(name string, content []byte) error {
	if err := os.MkdirAll(filepath.Dir(l.Path(name)), 0o700); err != nil {
		return err
	}
	return os.WriteFile(l.Path(name), content, 0o600)
}

// Export adds a variable to the lab's environment.
func (l *Lab) Export(name, value string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if pair := name + "=" + value; !slices.Contains(l.env, pair) {
		l.env = append(l.env, pair)
	}
}

// Env returns the NAME=value pairs that programs need to work with the lab.
func (l *Lab) Env() []string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.env)
}

// OnClose adds something for Close to do. The last one added goes first.
func (l *Lab) OnClose(closer func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.closers = append(l.closers, closer)
}

// Close stops all of the lab. Its files stay.
func (l *Lab) Close() {
	l.mu.Lock()
	closers := l.closers
	l.closers = nil
	l.mu.Unlock()
	for _, closer := range slices.Backward(closers) {
		closer()
	}
}
