// Package spec describes cluster.yaml as users write it, for the loader and for editors.
//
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
	APIVersion string            `yaml:"apiVersion" spec:"required" jsonschema:"enum=gitopsctl/v1" jsonschema_description:"The version of this format."`
	Kind       string            `yaml:"kind" spec:"required" jsonschema:"enum=Cluster" jsonschema_description:"The kind of this file."`
	Name       string            `yaml:"name" jsonschema_description:"Talos's clusterName and ${{ cluster.name }}. Default: the folder's name."`
	Extends    Any               `yaml:"extends" jsonschema:"anyof_type=array;string" jsonschema_description:"Partial specs that are merged first, in order."`
	Labels     map[string]string `yaml:"labels" jsonschema_description:"Labels by which a controller selects its share of a fleet."`
	After      []string          `yaml:"after" jsonschema_description:"The clusters that must take a commit, and be healthy, before this one."`

	Talos      *Talos         `yaml:"talos" jsonschema_description:"Makes this a Talos cluster."`
	K3s        *K3s           `yaml:"k3s" jsonschema_description:"Makes this a K3s cluster."`
	Kubernetes Kubernetes     `yaml:"kubernetes" jsonschema_description:"Cluster-wide Kubernetes settings."`
	VIP        *VIP           `yaml:"vip" jsonschema_description:"An address that the control planes share."`
	GatewayAPI *GatewayAPI    `yaml:"gatewayAPI" jsonschema_description:"Installs the Gateway API CRDs."`
	Cilium     *Cilium        `yaml:"cilium" jsonschema_description:"Installs Cilium in place of the default CNI and kube-proxy."`
	Manifests  []Manifest     `yaml:"manifests" jsonschema_description:"Kubernetes objects to apply, in order."`
	Prune      Prune          `yaml:"prune" jsonschema_description:"The CRDs and namespaces that may be deleted once they leave the spec."`
	Proxy      *Proxy         `yaml:"proxy" jsonschema_description:"The HTTP proxy of the nodes and of downloads."`
	Mirrors    map[string]Any `yaml:"mirrors" jsonschema_description:"Maps a registry host, or a URL prefix with its scheme, to a URL or a list of URLs."`
	Vars       Any            `yaml:"vars" spec:"secret" jsonschema:"type=object" jsonschema_description:"Values for ${{ vars.x }}."`
	SecretVars string         `yaml:"secretVars" jsonschema_description:"The path of a SOPS file with values for ${{ secrets.x }}."`
	Sync       Sync           `yaml:"sync" jsonschema_description:"What the controller does without a person."`
	Rollout    Rollout        `yaml:"rollout" jsonschema_description:"The pace and the gates of an apply."`

	Defaults      *Settings           `yaml:"defaults" jsonschema_description:"Settings of every node."`
	ControlPlanes *Settings           `yaml:"controlPlanes" jsonschema_description:"Settings of the control planes, over the defaults."`
	Workers       *Settings           `yaml:"workers" jsonschema_description:"Settings of the workers, over the defaults."`
	Groups        map[string]Settings `yaml:"groups" jsonschema_description:"Settings of the nodes that name a group, over their role's."`
	Nodes         []Node              `yaml:"nodes" jsonschema_description:"The machines."`
	FinalPatches  []Any               `yaml:"finalPatches" spec:"talos,secret" jsonschema_description:"Patches for every node, applied after its own."`
}

// Talos is the talos section.
type Talos struct {
	Version  string `yaml:"version" spec:"required" jsonschema_description:"The Talos release that the nodes run, such as v1.12.6."`
	Contract string `yaml:"contract" spec:"required" jsonschema_description:"The Talos minor whose config defaults are generated, such as v1.12. It never follows version."`
	Secrets  string `yaml:"secrets" spec:"required" jsonschema_description:"The path of the secrets bundle, as talosctl gen secrets writes it."`
	Factory  string `yaml:"factory" jsonschema_description:"The image factory's URL. Default: https://factory.talos.dev."`
}

// K3s is the k3s section.
type K3s struct {
	Version string `yaml:"version" spec:"required" jsonschema_description:"The K3s release, such as v1.32.0+k3s1."`
	Secrets string `yaml:"secrets" spec:"required" jsonschema_description:"The path of a file with token and, optionally, agentToken."`
}

// Kubernetes is the kubernetes section.
type Kubernetes struct {
	Version                 string   `yaml:"version" spec:"talos" jsonschema_description:"The Kubernetes release, such as v1.34.3. Talos only."`
	Endpoint                string   `yaml:"endpoint" jsonschema_description:"The API server's URL. Default: port 6443 of the VIP, or of the only control plane."`
	PodCIDRs                []string `yaml:"podCIDRs" jsonschema_description:"The pod networks. Default: 10.244.0.0/16 on Talos, 10.42.0.0/16 on K3s."`
	ServiceCIDRs            []string `yaml:"serviceCIDRs" jsonschema_description:"The service networks. Default: 10.96.0.0/12 on Talos, 10.43.0.0/16 on K3s."`
	DNSDomain               string   `yaml:"dnsDomain" jsonschema_description:"The cluster's DNS domain. Default: cluster.local."`
	CertSANs                []string `yaml:"certSANs" jsonschema_description:"More names and addresses for the API server's certificate."`
	ScheduleOnControlPlanes *bool    `yaml:"scheduleOnControlPlanes" jsonschema_description:"Lets workloads run on control planes. Default: false on Talos, true on K3s."`
}

// VIP is the vip section.
type VIP struct {
	Address   string `yaml:"address" spec:"required" jsonschema_description:"An unused IP address on the control planes' network."`
	Interface string `yaml:"interface" jsonschema_description:"The link that announces it. Required on Talos."`
}

// GatewayAPI is the gatewayAPI section.
type GatewayAPI struct {
	Version             string `yaml:"version" spec:"required" jsonschema_description:"The Gateway API release, such as v1.3.0."`
	Channel             string `yaml:"channel" jsonschema:"enum=standard,enum=experimental" jsonschema_description:"The release channel. Default: standard."`
	URL                 string `yaml:"url" jsonschema_description:"Overrides the release's URL."`
	IgnoreCompatibility bool   `yaml:"ignoreCompatibility" jsonschema_description:"Lowers a Cilium pairing that is reported to break from a blocker to a warning."`
}

// Cilium is the cilium section.
type Cilium struct {
	Version     string   `yaml:"version" spec:"required" jsonschema_description:"The chart's version, such as 1.18.11."`
	CLIVersion  string   `yaml:"cliVersion" jsonschema_description:"The version of the cilium CLI image. The default is fixed for each Cilium minor."`
	Values      Any      `yaml:"values" spec:"secret" jsonschema:"type=object" jsonschema_description:"Helm values, over those of valuesFiles."`
	ValuesFiles []string `yaml:"valuesFiles" jsonschema_description:"Paths of Helm values files, merged in order."`
	Sync        string   `yaml:"sync" jsonschema:"enum=managed,enum=bootstrap" jsonschema_description:"managed (default) keeps it in sync; bootstrap installs it once."`
}

// Manifest is an item of manifests.
type Manifest struct {
	Name    string    `yaml:"name" spec:"required" jsonschema_description:"Identifies the manifest in plans and in the inventory."`
	URL     string    `yaml:"url" jsonschema_description:"Where to download it. Give url or path."`
	Path    string    `yaml:"path" jsonschema_description:"Its file in the repository. Give url or path."`
	SHA256  string    `yaml:"sha256" jsonschema_description:"The digest that the content must have."`
	WaitFor []WaitFor `yaml:"waitFor" jsonschema_description:"Objects that must be ready before the next step."`
	Sync    string    `yaml:"sync" jsonschema:"enum=managed,enum=bootstrap" jsonschema_description:"managed (default) keeps it in sync; bootstrap installs it once."`
}

// WaitFor is an item of a manifest's waitFor.
type WaitFor struct {
	APIVersion string `yaml:"apiVersion" jsonschema_description:"Needed only if several API groups have the kind."`
	Kind       string `yaml:"kind" spec:"required" jsonschema_description:"The object's kind."`
	Namespace  string `yaml:"namespace" jsonschema_description:"The object's namespace, if it has one."`
	Name       string `yaml:"name" spec:"required" jsonschema_description:"The object's name."`
}

// Prune is the prune section.
type Prune struct {
	CRDs       []string `yaml:"crds" jsonschema_description:"Names of CRDs. Deleting one deletes all its objects."`
	Namespaces []string `yaml:"namespaces" jsonschema_description:"Names of namespaces. Deleting one deletes all that is in it."`
}

// Proxy is the proxy section.
type Proxy struct {
	HTTP    string   `yaml:"http" jsonschema_description:"The proxy's URL for plain HTTP."`
	HTTPS   string   `yaml:"https" jsonschema_description:"The proxy's URL for HTTPS."`
	NoProxy []string `yaml:"noProxy" jsonschema_description:"Hosts to reach directly. The nodes, the VIP, the CIDRs and the cluster domain are added."`
}

// Sync is the sync section.
type Sync struct {
	Policy string `yaml:"policy" jsonschema:"enum=auto,enum=manual" jsonschema_description:"auto (default) applies each new commit; manual waits for a person."`
	Drift  string `yaml:"drift" jsonschema:"enum=report,enum=correct" jsonschema_description:"report (default) leaves changes made by hand; correct undoes them."`
}

// Rollout is the rollout section.
type Rollout struct {
	WorkerConcurrency string    `yaml:"workerConcurrency" jsonschema_description:"How many workers change at once: a number, or a percentage such as 25%. Default: 1."`
	DrainTimeout      string    `yaml:"drainTimeout" jsonschema_description:"How long a drain may take. Default: 10m."`
	NodeTimeout       string    `yaml:"nodeTimeout" jsonschema_description:"How long a node may take to be healthy again. Default: 15m."`
	TrialTimeout      string    `yaml:"trialTimeout" jsonschema_description:"How long a node keeps an unconfirmed network change. Default: 2m."`
	Settle            string    `yaml:"settle" jsonschema_description:"How long a changed node must stay healthy. Default: 15s."`
	Windows           []Window  `yaml:"windows" jsonschema_description:"When nodes may be disrupted. Default: always."`
	Checks            []Check   `yaml:"checks" jsonschema_description:"Conditions that must hold before each node."`
	Snapshots         Snapshots `yaml:"snapshots" jsonschema_description:"Where etcd snapshots are kept."`
}

// Window is an item of rollout.windows.
type Window struct {
	Days     []string `yaml:"days" jsonschema_description:"The days on which it opens, such as Sat or Mon-Fri. Default: every day."`
	Start    string   `yaml:"start" spec:"required" jsonschema_description:"When it opens, as HH:MM."`
	End      string   `yaml:"end" spec:"required" jsonschema_description:"When it closes, as HH:MM. A time at or before start is on the next day."`
	TimeZone string   `yaml:"timeZone" jsonschema_description:"An IANA time zone, such as Europe/Berlin. Default: UTC."`
}

// Check is an item of rollout.checks.
type Check struct {
	Name       string `yaml:"name" spec:"required" jsonschema_description:"Identifies the check in messages."`
	APIVersion string `yaml:"apiVersion" spec:"required" jsonschema_description:"The objects' API version."`
	Kind       string `yaml:"kind" spec:"required" jsonschema_description:"The objects' kind."`
	Namespace  string `yaml:"namespace" jsonschema_description:"The objects' namespace."`
	Object     string `yaml:"object" jsonschema_description:"Selects one object by name."`
	Selector   string `yaml:"selector" jsonschema_description:"Selects objects by label."`
	Expression string `yaml:"expression" spec:"required" jsonschema_description:"A CEL expression over object that must be true for each."`
}

// Snapshots is rollout.snapshots.
type Snapshots struct {
	Dir  string `yaml:"dir" jsonschema_description:"An absolute path. Default: the user's state folder."`
	Keep *int   `yaml:"keep" jsonschema_description:"How many to keep. Default: 5."`
}
