package lab

import (
	"cmp"
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"path"
	"slices"
	"strings"

	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/knownhosts"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/addons/kubevip"
	"github.com/gitopsctl/gitopsctl/internal/k3s/k3sconf"
	"github.com/gitopsctl/gitopsctl/internal/kube"
	"github.com/gitopsctl/gitopsctl/internal/kube/objects"
	"github.com/gitopsctl/gitopsctl/internal/lab/k3shost"
	"github.com/gitopsctl/gitopsctl/internal/lab/sim"
	"github.com/gitopsctl/gitopsctl/internal/version"
	"github.com/gitopsctl/gitopsctl/machineconfig"
)

const k3sSpec = `k3s:
  version: %s
  secrets: secrets.sops.yaml

defaults:
  ssh:
    user: lab
`

// corruptMarker exists while the K3s binaries are served damaged.
const corruptMarker = "run/k3s-bad-checksum"

// K3sHost returns a machine of a K3s cluster.
func (c *Cluster) K3sHost(name string) *k3shost.Host {
	return c.Machine(name).Node.(*k3shost.Host)
}

func startK3s(ctx context.Context, c *Cluster) error {
	l := c.Lab
	release, err := version.Parse(cmp.Or(l.Options.K3sVersion, "v1.32.0+k3s1"))
	if err != nil {
		return err
	}
	ca, err := sim.NewCA("k3s-server-ca")
	if err != nil {
		return err
	}
	if err := c.StartKubernetes(ctx, ca, nil); err != nil {
		return err
	}
	if err := c.startK3sHosts(ca); err != nil {
		return err
	}
	err = c.WriteSpec(fmt.Sprintf(k3sSpec, release), []byte("token: "+strings.ToLower(rand.Text())+"\n"),
		func(m *Machine) []string {
			return []string{"ssh:", "  hostKey: " + m.Enroll}
		})
	if err != nil || l.Options.Blank {
		return err
	}
	return c.installK3s(ctx)
}

func (c *Cluster) startK3sHosts(ca sim.KeyPair) error {
	l := c.Lab
	key, err := l.prepareK3s()
	if err != nil {
		return err
	}
	site := &k3shost.Site{
		Cluster: c.Sim, RebootTime: l.Options.RebootTime, CA: ca, Admin: c.Kubernetes.Admin,
		Snapshot: c.Sim.Snapshot,
		CorruptReleases: func(corrupt bool) error {
			if corrupt {
				return l.WriteFile(corruptMarker, nil)
			}
			return os.RemoveAll(l.Path(corruptMarker))
		},
	}
	l.OnClose(site.Close)
	known, err := os.OpenFile(l.Path("known_hosts"), os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	defer known.Close()
	for _, m := range c.Machines {
		h, err := site.NewSSHHost(m.Name, m.Address, l.Path("hosts", c.Name, m.Name), key)
		if err != nil {
			return err
		}
		m.Node, m.Address, m.Enroll = h, h.Address(), h.HostKey()
		if _, err := fmt.Fprintln(known, knownhosts.Normalize(m.Address), m.Enroll); err != nil {
			return err
		}
	}
	return nil
}

// prepareK3s makes the SSH key and serves the releases, once for all clusters.
func (l *Lab) prepareK3s() (ssh.PublicKey, error) {
	l.Export("GITOPSCTL_SSH_KEY", l.Path("ssh.key"))
	l.Export("GITOPSCTL_KNOWN_HOSTS", l.Path("known_hosts"))
	l.mu.Lock()
	defer l.mu.Unlock()
	text, err := os.ReadFile(l.Path("ssh.key"))
	if errors.Is(err, fs.ErrNotExist) {
		l.Web.Mux.HandleFunc("GET /files/github.com/k3s-io/k3s/releases/download/{version}/{file}", l.serveK3sRelease)
		text, err = newSSHKey()
		err = errors.Join(err, l.WriteFile("ssh.key", text))
	}
	if err != nil {
		return nil, err
	}
	signer, err := ssh.ParsePrivateKey(text)
	if err != nil {
		return nil, err
	}
	return signer.PublicKey(), nil
}

func newSSHKey() ([]byte, error) {
	_, private, err := ed25519.GenerateKey(nil)
	if err != nil {
		return nil, err
	}
	block, err := ssh.MarshalPrivateKey(private, "")
	if err != nil {
		return nil, err
	}
	return pem.EncodeToMemory(block), nil
}

func (l *Lab) serveK3sRelease(response http.ResponseWriter, request *http.Request) {
	name := request.PathValue("file")
	content, err := os.ReadFile(l.Path(path.Clean(request.URL.Path)))
	if err != nil {
		content = k3shost.ReleaseFile(request.PathValue("version"), name)
	}
	if content == nil {
		http.NotFound(response, request)
		return
	}
	if _, err := os.Stat(l.Path(corruptMarker)); err == nil && path.Ext(name) == "" {
		content = append(content, "# damaged\n"...)
	}
	_, _ = response.Write(content)
}

// installK3s starts the machines on what the spec renders, or on what the install script would
// have made of the same settings.
func (c *Cluster) installK3s(ctx context.Context) error {
	spec, err := c.Spec()
	if err != nil {
		return err
	}
	rendered, err := machineconfig.Render(spec)
	if err != nil {
		return err
	}
	first := "https://" + spec.Nodes[0].Host() + ":6443"
	for i, node := range spec.Nodes {
		files, enrollment := rendered.Nodes[i].Files, k3sconf.Header
		switch {
		case c.Lab.Options.K3sInstaller:
			files, enrollment = c.scriptFiles(spec, i), ""
		case i > 0:
			enrollment += "server: " + first + "\n"
		case c.Lab.Options.ControlPlanes > 1:
			enrollment += "cluster-init: true\n"
		}
		if err := c.K3sHost(node.Name).Install(spec.VersionOf(node), files, enrollment); err != nil {
			return fmt.Errorf("%s: %w", node.Name, err)
		}
	}
	return c.applyKubeVIP(ctx, spec)
}

func (c *Cluster) scriptFiles(spec *clusters.Cluster, index int) []machineconfig.File {
	node := spec.Nodes[index]
	env := map[string]string{"K3S_TOKEN": spec.K3s.Token}
	if node.Role == clusters.Worker {
		env["K3S_URL"] = "https://" + c.VIP + ":6443"
		return k3shost.ScriptFiles(false, nil, env)
	}
	flags := []string{"--tls-san", c.VIP, "--node-ip=" + node.Host()}
	if index > 0 {
		flags = slices.Concat(flags, []string{"--server", "https://" + spec.Nodes[0].Host() + ":6443"})
	} else if c.Lab.Options.ControlPlanes > 1 {
		flags = append(flags, "--cluster-init")
	}
	return k3shost.ScriptFiles(true, flags, env)
}

func (c *Cluster) applyKubeVIP(ctx context.Context, spec *clusters.Cluster) error {
	text, err := kubevip.Manifest(spec)
	if err != nil || c.Lab.Options.MemoryAPI {
		return err
	}
	parsed, err := sim.ParseObjects(text)
	if err != nil {
		return err
	}
	var inventory kube.Inventory
	for _, object := range parsed {
		object.SetAnnotations(map[string]string{objects.Managed: "true"})
		inventory.Objects = append(inventory.Objects, kube.Object{
			Group: object.GroupVersionKind().Group, Kind: object.GetKind(), Namespace: object.GetNamespace(),
			Name: object.GetName(),
		})
		resource, err := c.Sim.Resource(object)
		if err == nil {
			_, err = resource.Apply(ctx, object.GetName(), object, metav1.ApplyOptions{FieldManager: kube.FieldManager})
		}
		if err != nil {
			return fmt.Errorf("kube-vip: %w", err)
		}
	}
	if c.Lab.Options.K3sInstaller {
		return nil
	}
	// Version 1, so that every release can be tried on the lab.
	record, err := json.Marshal(kube.Record{Version: 1, Manifests: map[string]kube.Inventory{"kube-vip": inventory}})
	if err != nil {
		return err
	}
	_, err = c.Kube.Typed.CoreV1().ConfigMaps(kube.Namespace).Create(ctx, &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Name: "gitopsctl"}, Data: map[string]string{"record.json": string(record)},
	}, metav1.CreateOptions{})
	return err
}
