package lab

import (
	"cmp"
	"context"
	"encoding/base64"
	"fmt"
	"os/exec"
	"regexp"
	"strings"
	"sync"
	"time"

	clientconfig "github.com/siderolabs/talos/pkg/machinery/client/config"
	"github.com/siderolabs/talos/pkg/machinery/config"
	"github.com/siderolabs/talos/pkg/machinery/config/generate/secrets"
	"github.com/siderolabs/talos/pkg/machinery/role"
	"go.yaml.in/yaml/v4"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/lab/sim"
	"github.com/gitopsctl/gitopsctl/internal/lab/talosnode"
	"github.com/gitopsctl/gitopsctl/internal/version"
	"github.com/gitopsctl/gitopsctl/machineconfig"
)

const talosSpec = `talos:
  version: %s
  contract: %s
  secrets: secrets.sops.yaml
  factory: %s
kubernetes:
  version: %s

defaults:
  installDisk: /dev/vda
`

// NewTalosBundle makes a cluster's secrets. Its service account key is ECDSA, as under old
// contracts, since an RSA key takes a second to make.
func NewTalosBundle() (*secrets.Bundle, error) {
	return secrets.NewBundle(secrets.NewFixedClock(time.Now().Add(-time.Hour)), config.TalosVersion1_6)
}

func startTalos(ctx context.Context, c *Cluster) error {
	options := c.Lab.Options
	talos, err := version.Parse(cmp.Or(options.TalosVersion, "v1.12.6"))
	if err != nil {
		return err
	}
	bundle, err := NewTalosBundle()
	if err != nil {
		return err
	}
	secretbox, err := base64.StdEncoding.DecodeString(bundle.Secrets.SecretboxEncryptionSecret)
	if err != nil {
		return err
	}
	ca := sim.KeyPair{Cert: bundle.Certs.K8s.Crt, Key: bundle.Certs.K8s.Key}
	if err := c.StartKubernetes(ctx, ca, secretbox); err != nil {
		return err
	}
	flags, err := apiServerFlags()
	if err != nil {
		return err
	}
	site := &talosnode.Site{
		Cluster: c.Sim, RebootTime: options.RebootTime,
		Schematic: c.Lab.Web.Schematic, Snapshot: c.Sim.Snapshot, APIServerFlags: flags,
	}
	for _, m := range c.Machines {
		node := site.NewNode(m.Name, m.Address)
		if m.Node = node; m.Blank {
			if err := node.StartBlank(talos.String()); err != nil {
				return err
			}
			m.Enroll = node.Fingerprint()
		}
	}
	if err := c.writeTalosSpec(talos, bundle); err != nil {
		return err
	}
	if err := c.writeTalosconfig(bundle); err != nil {
		return err
	}
	return c.configureTalos(ctx)
}

// apiServerFlags asks the real program, so that a flag which it lacks crashes a simulated one.
var apiServerFlags = sync.OnceValues(func() (flags []string, err error) {
	help, err := exec.Command("kube-apiserver", "--help").Output()
	for _, match := range regexp.MustCompile(`(?m)^ {2,6}(?:-\w, )?--([\w-]+)`).FindAllSubmatch(help, -1) {
		flags = append(flags, string(match[1]))
	}
	return flags, err
})

func (c *Cluster) writeTalosSpec(talos version.Version, bundle *secrets.Bundle) error {
	plain, err := yaml.Marshal(bundle)
	if err != nil {
		return err
	}
	kubernetes := cmp.Or(c.Lab.Options.KubernetesVersion, "v1.34.3")
	contract := cmp.Or(c.Lab.Options.TalosContract, fmt.Sprint("v1.", min(talos.Minor, 12)))
	settings := fmt.Sprintf(talosSpec, talos, contract, c.Lab.Web.URL, kubernetes)
	return c.WriteSpec(settings, plain, func(m *Machine) []string {
		if !m.Blank {
			return nil
		}
		return []string{"enroll:", fmt.Sprintf("  fingerprint: %q", m.Enroll)}
	})
}

// writeTalosconfig adds a context to the lab's talosconfig, with no default target.
func (c *Cluster) writeTalosconfig(bundle *secrets.Bundle) error {
	admin, err := bundle.GenerateTalosAPIClientCertificate(role.MakeSet(role.Admin))
	if err != nil {
		return err
	}
	var endpoints []string
	for _, m := range c.Machines {
		if m.Role == clusters.ControlPlane {
			endpoints = append(endpoints, m.Address)
		}
	}
	l := c.Lab
	l.Export("TALOSCONFIG", l.Path("talosconfig"))
	l.mu.Lock()
	defer l.mu.Unlock()
	all, err := clientconfig.Open(l.Path("talosconfig"))
	if err != nil {
		return err
	}
	current := all.Context
	all.Merge(clientconfig.NewConfig(c.Name, endpoints, bundle.Certs.OS.Crt, admin))
	all.Context = min(cmp.Or(current, c.Name), c.Name)
	return all.Save(l.Path("talosconfig"))
}

// configureTalos boots the machines on what the spec renders, and awaits them.
func (c *Cluster) configureTalos(ctx context.Context) error {
	spec, err := c.Spec()
	if err != nil {
		return err
	}
	rendered, err := machineconfig.Render(spec)
	if err != nil || c.Lab.Options.Blank {
		return err
	}
	for _, node := range rendered.Nodes {
		if err := c.Machine(node.Node).Node.(*talosnode.Node).StartConfigured(node.Files[0].Content); err != nil {
			return fmt.Errorf("%s: %w", node.Node, err)
		}
	}
	var awaited []string
	err = wait.PollUntilContextTimeout(ctx, 50*time.Millisecond, 3*time.Minute, false,
		func(ctx context.Context) (bool, error) {
			awaited = nil
			for _, m := range c.Machines {
				if !m.Blank && !m.Node.(*talosnode.Node).Settled() {
					awaited = append(awaited, m.Name)
				}
			}
			return len(awaited) == 0 && c.systemPodsReady(ctx), nil
		})
	if err != nil {
		return fmt.Errorf("awaiting %s: %w", strings.Join(append(awaited, "the system pods"), ", "), err)
	}
	return nil
}

func (c *Cluster) systemPodsReady(ctx context.Context) bool {
	pods, err := c.Kube.Typed.CoreV1().Pods(metav1.NamespaceSystem).List(ctx,
		metav1.ListOptions{LabelSelector: "tier=control-plane"})
	if err != nil || len(pods.Items) < 3*c.Lab.Options.ControlPlanes {
		return false
	}
	for _, pod := range pods.Items {
		if len(pod.Status.Conditions) == 0 || pod.Status.Conditions[0].Status != corev1.ConditionTrue {
			return false
		}
	}
	return true
}
