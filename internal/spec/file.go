// Package spec describes cluster.yaml as users write it, for the loader and for editors.
// It touches no file and no network.
//
// A field's comment is written for users: the JSON Schema, "explain" and the loader's hints show it.
// Besides the JSON Schema's tags, a field has spec:"talos" or spec:"k3s" if only that
// distribution honours it, and spec:"secret" if a secret may be used in its values.
package spec

import "github.com/gitopsctl/gitopsctl/internal/yaml/yamltree"

// The values that identify a spec.
const (
	APIVersion = "gitopsctl/v1"
	Kind       = "Cluster"
)

// SchemaFile is the JSON Schema's place in the fleet's root, and SchemaLine points an editor to it from a spec.
const (
	SchemaFile = "cluster.schema.json"
	SchemaLine = "# yaml-language-server: $schema=../../" + SchemaFile
)

// Any is YAML of the user's own shape.
type Any = *yamltree.Node

// File is cluster.yaml, or a part of it that it extends.
type File struct {
	// The version of this format.
	APIVersion string `yaml:"apiVersion" spec:"required" jsonschema:"enum=gitopsctl/v1"`
	// The kind of this file.
	Kind string `yaml:"kind" spec:"required" jsonschema:"enum=Cluster"`
	// Talos's clusterName and ${{ cluster.name }}. Default: the folder's name.
	Name string `yaml:"name"`
	// Partial specs that are merged first, in order.
	Extends Any `yaml:"extends" jsonschema:"anyof_type=array;string"`
	// Labels by which a controller selects its share of a fleet.
	Labels map[string]string `yaml:"labels"`
	// The clusters that must take a commit, and be healthy, before this one.
	After []string `yaml:"after"`

	// Makes this a Talos cluster.
	Talos *Talos `yaml:"talos"`
	// Makes this a K3s cluster.
	K3s *K3s `yaml:"k3s"`
	// Cluster-wide Kubernetes settings.
	Kubernetes Kubernetes `yaml:"kubernetes"`
	// An address that the control planes share.
	VIP *VIP `yaml:"vip"`
	// Installs the Gateway API CRDs.
	GatewayAPI *GatewayAPI `yaml:"gatewayAPI"`
	// Installs Cilium in place of the default CNI and kube-proxy.
	Cilium *Cilium `yaml:"cilium"`
	// Kubernetes objects to apply, in order.
	Manifests []Manifest `yaml:"manifests"`
	// The CRDs and namespaces that may be deleted once they leave the spec.
	Prune Prune `yaml:"prune"`
	// The HTTP proxy of the nodes and of downloads.
	Proxy *Proxy `yaml:"proxy"`
	// Maps a registry host, or a URL prefix with its scheme, to a URL or a list of URLs.
	Mirrors map[string]Any `yaml:"mirrors"`
	// The content of K3s's registries.yaml: mirrors with rewrites, logins and TLS settings. K3s only.
	Registries Registries `yaml:"registries" spec:"k3s"`
	// Values for ${{ vars.x }}.
	Vars Any `yaml:"vars" spec:"secret" jsonschema:"type=object"`
	// The path of a SOPS file with values for ${{ secrets.x }}.
	SecretVars string `yaml:"secretVars"`
	// What the controller does without a person.
	Sync Sync `yaml:"sync"`
	// The pace and the gates of an apply.
	Rollout Rollout `yaml:"rollout"`

	// Settings of every node.
	Defaults *Settings `yaml:"defaults"`
	// Settings of the control planes, over the defaults.
	ControlPlanes *Settings `yaml:"controlPlanes"`
	// Settings of the workers, over the defaults.
	Workers *Settings `yaml:"workers"`
	// Settings of the nodes that name a group, over their role's.
	Groups map[string]Settings `yaml:"groups"`
	// The machines.
	Nodes []Node `yaml:"nodes"`
	// Patches for every node, applied after its own.
	FinalPatches []Any `yaml:"finalPatches" spec:"talos,secret"`
}

// Talos is the talos section.
type Talos struct {
	// The Talos release that the nodes run, such as v1.12.6, unless they have a talosVersion.
	Version string `yaml:"version" spec:"required"`
	// The Talos minor whose config defaults are generated, such as v1.12. It never follows version.
	Contract string `yaml:"contract" spec:"required"`
	// The path of the secrets bundle, as talosctl gen secrets writes it.
	Secrets string `yaml:"secrets" spec:"required"`
	// The image factory's URL. Default: https://factory.talos.dev.
	Factory string `yaml:"factory"`
}

// K3s is the k3s section.
type K3s struct {
	// The K3s release that the nodes run, such as v1.32.0+k3s1, unless they have a k3sVersion.
	Version string `yaml:"version" spec:"required"`
	// The path of a file with token and, optionally, agentToken.
	Secrets string `yaml:"secrets" spec:"required"`
	// Gives a single server embedded etcd in place of SQLite. Several servers have it anyway.
	EmbeddedEtcd bool `yaml:"embeddedEtcd"`
}

// Kubernetes is the kubernetes section.
type Kubernetes struct {
	// The Kubernetes release, such as v1.34.3. Talos only.
	Version string `yaml:"version" spec:"talos"`
	// The API server's URL. Default: port 6443 of the VIP, or of the only control plane.
	Endpoint string `yaml:"endpoint"`
	// The pod networks. Default: 10.244.0.0/16 on Talos, 10.42.0.0/16 on K3s.
	PodCIDRs []string `yaml:"podCIDRs"`
	// The service networks. Default: 10.96.0.0/12 on Talos, 10.43.0.0/16 on K3s.
	ServiceCIDRs []string `yaml:"serviceCIDRs"`
	// The cluster's DNS domain. Default: cluster.local.
	DNSDomain string `yaml:"dnsDomain"`
	// More names and addresses for the API server's certificate.
	CertSANs []string `yaml:"certSANs"`
	// Lets workloads run on control planes. Default: false on Talos, true on K3s.
	ScheduleOnControlPlanes *bool `yaml:"scheduleOnControlPlanes"`
}

// VIP is the vip section.
type VIP struct {
	// An unused IP address on the control planes' network.
	Address string `yaml:"address" spec:"required"`
	// The link that announces it. Required on Talos.
	Interface string `yaml:"interface"`
}

// GatewayAPI is the gatewayAPI section.
type GatewayAPI struct {
	// The Gateway API release, such as v1.3.0.
	Version string `yaml:"version" spec:"required"`
	// The release channel. Default: standard.
	Channel string `yaml:"channel" jsonschema:"enum=standard,enum=experimental"`
	// Overrides the release's URL.
	URL string `yaml:"url"`
	// Lowers a Cilium pairing that is reported to break from a blocker to a warning.
	IgnoreCompatibility bool `yaml:"ignoreCompatibility"`
}

// Cilium is the cilium section.
type Cilium struct {
	// The chart's version, such as 1.18.11.
	Version string `yaml:"version" spec:"required"`
	// The version of the cilium CLI image. The default is fixed for each Cilium minor.
	CLIVersion string `yaml:"cliVersion"`
	// Helm values, over those of valuesFiles.
	Values Any `yaml:"values" spec:"secret" jsonschema:"type=object"`
	// Paths of Helm values files, merged in order.
	ValuesFiles []string `yaml:"valuesFiles"`
	// managed (default) keeps it in sync; bootstrap installs it once.
	Sync string `yaml:"sync" jsonschema:"enum=managed,enum=bootstrap"`
}

// Manifest is an item of manifests.
type Manifest struct {
	// Identifies the manifest in plans and in the inventory.
	Name string `yaml:"name" spec:"required"`
	// Where to download it. Give url or path.
	URL string `yaml:"url"`
	// Its file in the repository. Give url or path.
	Path string `yaml:"path"`
	// The digest that the content must have.
	SHA256 string `yaml:"sha256"`
	// Objects that must be ready before the next step.
	WaitFor []WaitFor `yaml:"waitFor"`
	// managed (default) keeps it in sync; bootstrap installs it once.
	Sync string `yaml:"sync" jsonschema:"enum=managed,enum=bootstrap"`
}

// WaitFor is an item of a manifest's waitFor.
type WaitFor struct {
	// Needed only if several API groups have the kind.
	APIVersion string `yaml:"apiVersion"`
	// The object's kind.
	Kind string `yaml:"kind" spec:"required"`
	// The object's namespace, if it has one.
	Namespace string `yaml:"namespace"`
	// The object's name.
	Name string `yaml:"name" spec:"required"`
}

// Prune is the prune section.
type Prune struct {
	// Names of CRDs. Deleting one deletes all its objects.
	CRDs []string `yaml:"crds"`
	// Names of namespaces. Deleting one deletes all that is in it.
	Namespaces []string `yaml:"namespaces"`
}

// Proxy is the proxy section.
type Proxy struct {
	// The proxy's URL for plain HTTP.
	HTTP string `yaml:"http"`
	// The proxy's URL for HTTPS.
	HTTPS string `yaml:"https"`
	// Hosts to reach directly. The nodes, the VIP, the CIDRs and the cluster domain are added.
	NoProxy []string `yaml:"noProxy"`
}

// Sync is the sync section.
type Sync struct {
	// auto (default) applies each new commit; manual waits for a person.
	Policy string `yaml:"policy" jsonschema:"enum=auto,enum=manual"`
	// report (default) leaves changes made by hand; correct undoes them.
	Drift string `yaml:"drift" jsonschema:"enum=report,enum=correct"`
}

// Rollout is the rollout section.
type Rollout struct {
	// How many workers change at once: a number, or a percentage such as 25%. Default: 1.
	WorkerConcurrency string `yaml:"workerConcurrency"`
	// How long a drain may take. Default: 10m.
	DrainTimeout string `yaml:"drainTimeout"`
	// How long a node may take to be healthy again. Default: 15m.
	NodeTimeout string `yaml:"nodeTimeout"`
	// How long a node keeps an unconfirmed network change. Default: 2m.
	TrialTimeout string `yaml:"trialTimeout"`
	// How long a changed node must stay healthy. Default: 15s.
	Settle string `yaml:"settle"`
	// When nodes may be disrupted. Default: always.
	Windows []Window `yaml:"windows"`
	// Conditions that must hold before each node.
	Checks []Check `yaml:"checks"`
	// When etcd snapshots are taken, and where they are kept.
	Snapshots Snapshots `yaml:"snapshots"`
}

// Window is an item of rollout.windows.
type Window struct {
	// The days on which it opens, such as Sat or Mon-Fri. Default: every day.
	Days []string `yaml:"days"`
	// When it opens, as HH:MM.
	Start string `yaml:"start" spec:"required"`
	// When it closes, as HH:MM. A time at or before start is on the next day.
	End string `yaml:"end" spec:"required"`
	// An IANA time zone, such as Europe/Berlin. Default: UTC.
	TimeZone string `yaml:"timeZone"`
}

// Check is an item of rollout.checks.
type Check struct {
	// Identifies the check in messages.
	Name string `yaml:"name" spec:"required"`
	// The objects' API version.
	APIVersion string `yaml:"apiVersion" spec:"required"`
	// The objects' kind.
	Kind string `yaml:"kind" spec:"required"`
	// The objects' namespace.
	Namespace string `yaml:"namespace"`
	// Selects one object by name.
	Object string `yaml:"object"`
	// Selects objects by label.
	Selector string `yaml:"selector"`
	// A CEL expression over object that must be true for each.
	Expression string `yaml:"expression" spec:"required"`
}

// Snapshots is rollout.snapshots.
type Snapshots struct {
	// An absolute path. Default: the user's state folder.
	Dir string `yaml:"dir"`
	// How many to keep. Default: 5.
	Keep *int `yaml:"keep"`
	// When the controller takes one: off, hourly, daily, weekly, a duration such as 6h, or five cron fields in UTC.
	// Default: daily.
	Schedule string `yaml:"schedule"`
	// An S3 bucket that gets a copy of each snapshot.
	S3 *S3 `yaml:"s3"`
}

// S3 is rollout.snapshots.s3.
type S3 struct {
	// The server, such as https://s3.eu-central-1.amazonaws.com.
	Endpoint string `yaml:"endpoint" spec:"required"`
	// The bucket, which must exist.
	Bucket string `yaml:"bucket" spec:"required"`
	// A folder in the bucket. Each cluster gets its own below it.
	Prefix string `yaml:"prefix"`
	// The bucket's region. Default: what the server says.
	Region string `yaml:"region"`
	// The access key's ID, from a secret variable such as ${{ secrets.s3.id }}.
	AccessKeyID string `yaml:"accessKeyID" spec:"required,secret"`
	// The access key's secret, from a secret variable such as ${{ secrets.s3.key }}.
	SecretAccessKey string `yaml:"secretAccessKey" spec:"required,secret"`
}
