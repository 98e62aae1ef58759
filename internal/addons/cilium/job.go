package cilium

import (
	"cmp"
	"net/url"
	"strings"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/k3s/k3sconf"
	"github.com/gitopsctl/gitopsctl/internal/kube/objects"
	"github.com/gitopsctl/gitopsctl/internal/spec/mirror"
)

const (
	// Namespace holds the release and our Jobs.
	Namespace = "kube-system"
	// BootstrapName names the Job in a Talos config, and its Secret.
	BootstrapName = "cilium-install"
	// JobLabel marks our Jobs and their Secrets. Its value is the Verb.
	JobLabel = "gitopsctl/cilium"
	// Repository is where the CLI downloads a chart that it does not embed.
	Repository = "https://helm.cilium.io"
	// ValuesKey is the values file's name in a Job's Secret.
	ValuesKey = "values.yaml"

	accountName  = "cilium-install"
	valuesFolder = "/etc/cilium-install"
	controlPlane = "node-role.kubernetes.io/control-plane"
)

// Verb is a command of the cilium CLI.
type Verb string

// The verbs. The CLI has none that does whichever is needed.
const (
	Install Verb = "install"
	Upgrade Verb = "upgrade"
)

// Installer is one run of the cilium CLI in the cluster.
type Installer struct {
	Account *corev1.ServiceAccount
	Binding *rbacv1.ClusterRoleBinding
	// Secret holds the values, which may include keys.
	Secret *corev1.Secret
	Job    *batchv1.Job
}

// CLIImage returns the image that the Job runs. The node's registry mirrors apply to it.
func CLIImage(c *clusters.Cluster) string {
	return "quay.io/cilium/cilium-cli:" + cmp.Or(c.Cilium.CLIVersion, "v0.19.7")
}

// NewInstaller builds the Job of the given name. It has no TTL: Talos 1.12 would create a
// deleted bootstrap Job again, and a failed Job's log is the only account of the failure.
func NewInstaller(c *clusters.Cluster, name string, verb Verb) (*Installer, error) {
	values, err := ValuesOf(c)
	if err != nil {
		return nil, err
	}
	text, err := yaml.Marshal(values)
	if err != nil {
		return nil, err
	}
	named := func() metav1.ObjectMeta {
		return metav1.ObjectMeta{Name: name, Namespace: Namespace, Labels: map[string]string{JobLabel: string(verb)}}
	}
	secret := &corev1.Secret{
		TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "Secret"},
		ObjectMeta: named(),
		StringData: map[string]string{ValuesKey: string(text)},
	}
	// Only the bootstrap Job retries, since it starts before the CRDs and the network are sure.
	retries := int32(0)
	if name == BootstrapName {
		retries = 10
	}
	return &Installer{
		Account: &corev1.ServiceAccount{
			TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "ServiceAccount"},
			ObjectMeta: metav1.ObjectMeta{Name: accountName, Namespace: Namespace},
		},
		Binding: &rbacv1.ClusterRoleBinding{
			TypeMeta:   metav1.TypeMeta{APIVersion: "rbac.authorization.k8s.io/v1", Kind: "ClusterRoleBinding"},
			ObjectMeta: metav1.ObjectMeta{Name: accountName},
			RoleRef:    rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "ClusterRole", Name: "cluster-admin"},
			Subjects:   []rbacv1.Subject{{Kind: rbacv1.ServiceAccountKind, Name: accountName, Namespace: Namespace}},
		},
		Secret: secret,
		Job: &batchv1.Job{
			TypeMeta:   metav1.TypeMeta{APIVersion: "batch/v1", Kind: "Job"},
			ObjectMeta: named(),
			Spec: batchv1.JobSpec{
				BackoffLimit: &retries,
				Template:     corev1.PodTemplateSpec{Spec: podSpec(c, verb, secret)},
			},
		},
	}, nil
}

// BootstrapManifest returns the Job that installs Cilium in a new Talos cluster, with its account
// and its Secret. It has a fixed name and can only install, so once it has run, changes to it do nothing.
func BootstrapManifest(c *clusters.Cluster) ([]byte, error) {
	installer, err := NewInstaller(c, BootstrapName, Install)
	if err != nil {
		return nil, err
	}
	return objects.Encode(installer.Account, installer.Binding, installer.Secret, installer.Job)
}

// podSpec runs before there is a CNI or a cluster DNS, on a node that is not ready.
func podSpec(c *clusters.Cluster, verb Verb, secret *corev1.Secret) corev1.PodSpec {
	onControlPlane := corev1.NodeSelectorTerm{MatchExpressions: []corev1.NodeSelectorRequirement{
		{Key: controlPlane, Operator: corev1.NodeSelectorOpExists},
	}}
	values := &corev1.SecretVolumeSource{SecretName: secret.Name}
	return corev1.PodSpec{
		ServiceAccountName: accountName,
		RestartPolicy:      corev1.RestartPolicyNever,
		HostNetwork:        true,
		DNSPolicy:          corev1.DNSDefault,
		PriorityClassName:  "system-cluster-critical",
		Tolerations:        []corev1.Toleration{{Operator: corev1.TolerationOpExists}},
		Affinity: &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{
			RequiredDuringSchedulingIgnoredDuringExecution: &corev1.NodeSelector{
				NodeSelectorTerms: []corev1.NodeSelectorTerm{onControlPlane},
			},
		}},
		Containers: []corev1.Container{{
			Name:    "cilium",
			Image:   CLIImage(c),
			Command: command(c, verb),
			Env:     append(apiEnv(c), proxyEnv(c.Proxy, secret)...),
			// The end of the log then stays in the Pod, even when the kubelet cannot be reached.
			TerminationMessagePolicy: corev1.TerminationMessageFallbackToLogsOnError,
			VolumeMounts: []corev1.VolumeMount{
				{Name: "values", MountPath: valuesFolder, ReadOnly: true},
				{Name: "home", MountPath: "/tmp"},
			},
		}},
		Volumes: []corev1.Volume{
			{Name: "values", VolumeSource: corev1.VolumeSource{Secret: values}},
			{Name: "home", VolumeSource: corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}}},
		},
	}
}

// command names the binary, because the image has no shell and no entrypoint.
func command(c *clusters.Cluster, verb Verb) []string {
	words := []string{"cilium", string(verb), "--version", c.Cilium.Version, "--values", valuesFolder + "/" + ValuesKey}
	if verb == Upgrade {
		// By default a value that was deleted in git would stay in the release.
		words = append(words, "--reset-values")
	}
	if repository := mirror.URLs(c.Mirrors, Repository)[0]; repository != Repository {
		words = append(words, "--repository", literal(repository))
	}
	return words
}

// apiEnv points at the node's own API server: without kube-proxy, the Service does not work yet.
func apiEnv(c *clusters.Cluster) []corev1.EnvVar {
	host := corev1.EnvVar{Name: "KUBERNETES_SERVICE_HOST", ValueFrom: &corev1.EnvVarSource{
		FieldRef: &corev1.ObjectFieldSelector{APIVersion: "v1", FieldPath: "status.podIP"},
	}}
	return []corev1.EnvVar{host, {Name: "KUBERNETES_SERVICE_PORT", Value: apiPort(c)}, {Name: "HOME", Value: "/tmp"}}
}

func apiPort(c *clusters.Cluster) string {
	const standard = "6443"
	for _, node := range c.Nodes {
		if node.Role != clusters.ControlPlane || node.State == clusters.Absent {
			continue
		}
		if c.K3s != nil {
			return k3sconf.APIPort(node.K3sConfig)
		}
		return patchedPort(c, node, "cluster.controlPlane.localAPIServerPort", standard)
	}
	return standard
}

// proxyEnv moves a proxy URL that has credentials into the Secret.
func proxyEnv(proxy *clusters.Proxy, secret *corev1.Secret) []corev1.EnvVar {
	if proxy == nil {
		return nil
	}
	var env []corev1.EnvVar
	proxies := []corev1.EnvVar{{Name: "HTTP_PROXY", Value: proxy.HTTP}, {Name: "HTTPS_PROXY", Value: proxy.HTTPS}}
	for _, variable := range proxies {
		if variable.Value == "" {
			continue
		}
		if address, err := url.Parse(variable.Value); err == nil && address.User == nil {
			env = append(env, corev1.EnvVar{Name: variable.Name, Value: literal(variable.Value)})
			continue
		}
		secret.StringData[variable.Name] = variable.Value
		env = append(env, corev1.EnvVar{Name: variable.Name, ValueFrom: &corev1.EnvVarSource{
			SecretKeyRef: &corev1.SecretKeySelector{
				LocalObjectReference: corev1.LocalObjectReference{Name: secret.Name},
				Key:                  variable.Name,
			},
		}})
	}
	direct := []string{"$(KUBERNETES_SERVICE_HOST)"}
	for _, host := range proxy.NoProxy {
		direct = append(direct, literal(host))
	}
	return append(env, corev1.EnvVar{Name: "NO_PROXY", Value: strings.Join(direct, ",")})
}

// literal keeps Kubernetes from expanding $(NAME) in the user's text.
func literal(text string) string {
	return strings.ReplaceAll(text, "$", "$$")
}
