package lab

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path"
	"strings"
	"testing/fstest"

	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/lab/gitenv"
	"github.com/gitopsctl/gitopsctl/internal/sops"
)

// sharedSpec is the part of a spec that both distributions have. The timeouts are short, yet
// many times what a step takes here, since the lab shares its machine with whatever it tests.
const sharedSpec = `vip:
  address: %s
  interface: eth0

mirrors:
  https://github.com/: %s/files/github.com/

rollout:
  drainTimeout: 20s
  nodeTimeout: 30s
  trialTimeout: 10s
  settle: 300ms
`

// SpecPath returns the path of the cluster's spec, from the repository's root.
func (c *Cluster) SpecPath() string {
	return path.Join("clusters", c.Name, "cluster.yaml")
}

func (c *Cluster) secretsPath() string {
	return path.Join("clusters", c.Name, "secrets.sops.yaml")
}

// WriteSpec writes the cluster's spec and, encrypted, its secrets.sops.yaml. Settings are the
// distribution's top-level keys, and nodeSettings returns more lines for a node's entry.
func (c *Cluster) WriteSpec(settings string, plainSecrets []byte, nodeSettings func(*Machine) []string) error {
	shared := fmt.Sprintf(sharedSpec, c.VIP, c.Lab.Web.URL)
	spec := "apiVersion: gitopsctl/v1\nkind: Cluster\n\n" + settings + "\n" + shared + "\nnodes:\n"
	for _, m := range c.Machines {
		if m.Role != "" {
			lines := append([]string{"name: " + m.Name, "address: " + m.Address, "role: " + string(m.Role)},
				nodeSettings(m)...)
			spec += "  - " + strings.Join(lines, "\n    ") + "\n"
		}
	}
	c.plainSecrets = plainSecrets
	encrypted, err := sops.Encrypt(plainSecrets, []string{c.Lab.Identity.Recipient().String()})
	if err != nil {
		return err
	}
	return errors.Join(
		c.Lab.WriteFile(path.Join("repo", c.SpecPath()), []byte(spec)),
		c.Lab.WriteFile(path.Join("repo", c.secretsPath()), encrypted),
	)
}

// Spec loads the cluster from the working tree. It needs no age key in the process's
// environment, so labs can run side by side; other SOPS files than the lab's own do need one.
func (c *Cluster) Spec() (*clusters.Cluster, error) {
	tree := overlay{FS: os.DirFS(c.Lab.Repo), files: fstest.MapFS{c.secretsPath(): {Data: c.plainSecrets}}}
	spec, err := clusters.Load(tree, c.Name, clusters.Options{})
	if err != nil {
		return nil, err
	}
	spec.Rollout.Snapshots.Recipients = []string{c.Lab.Identity.Recipient().String()}
	return spec, nil
}

type overlay struct {
	fs.FS
	files fstest.MapFS
}

func (o overlay) Open(name string) (fs.File, error) {
	if o.files[name] != nil {
		return o.files.Open(name)
	}
	return o.FS.Open(name)
}

// Git runs git in the repository, untouched by the user's own settings.
func (l *Lab) Git(ctx context.Context, args ...string) error {
	command := exec.CommandContext(ctx, "git", args...)
	command.Dir = l.Repo
	command.Env = gitenv.Isolated()
	if output, err := command.CombinedOutput(); err != nil {
		return fmt.Errorf("git %s: %w: %s", args[0], err, output)
	}
	return nil
}

func (l *Lab) commit(ctx context.Context) error {
	for _, args := range [][]string{
		{"init", "--initial-branch=main"},
		{"config", "user.name", "lab"},
		{"config", "user.email", "lab@example.test"},
		{"config", "commit.gpgSign", "false"},
		{"config", "receive.denyCurrentBranch", "updateInstead"},
		{"config", "receive.autoGC", "false"},
		{"add", "--all"},
		{"commit", "--message=Describe the lab"},
	} {
		if err := l.Git(ctx, args...); err != nil {
			return err
		}
	}
	return nil
}

func (l *Lab) writeKubeconfig() error {
	config := clientcmdapi.NewConfig()
	config.CurrentContext = l.Clusters[0].Name
	for _, c := range l.Clusters {
		k := c.Kubernetes
		config.Clusters[c.Name] = &clientcmdapi.Cluster{Server: k.Config.Host, CertificateAuthorityData: k.CA.Cert}
		config.AuthInfos[c.Name] = &clientcmdapi.AuthInfo{
			ClientCertificateData: k.Admin.Cert, ClientKeyData: k.Admin.Key,
		}
		config.Contexts[c.Name] = &clientcmdapi.Context{Cluster: c.Name, AuthInfo: c.Name}
	}
	l.Export("KUBECONFIG", l.Path("kubeconfig"))
	return clientcmd.WriteToFile(*config, l.Path("kubeconfig"))
}

// Inventory is the content of lab.json.
type Inventory struct {
	URL      string     `json:"url"`
	Clusters []*Cluster `json:"clusters"`
}

func (l *Lab) writeInventory() error {
	content, err := json.MarshalIndent(Inventory{URL: l.Web.URL, Clusters: l.Clusters}, "", "  ")
	if err != nil {
		return err
	}
	return l.WriteFile("lab.json", append(content, '\n'))
}
