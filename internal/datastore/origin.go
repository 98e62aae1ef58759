package datastore

import "time"

// OriginVersion is the version that this release writes, and the newest that it reads.
const OriginVersion = 1

// Origin is the cluster as it was when a snapshot was taken. It is stored, encrypted, with the snapshot.
type Origin struct {
	Version int       `json:"version"`
	Taken   time.Time `json:"taken"`
	// Cluster is the cluster's name, and ClusterUID that of its kube-system namespace, if the API answered.
	Cluster    string `json:"cluster"`
	ClusterUID string `json:"clusterUID,omitempty"`
	// Distribution is "talos" or "k3s".
	Distribution string `json:"distribution"`
	// Revision is the commit that was applied last.
	Revision string `json:"revision,omitempty"`
	// Kind, DataRevision and Keys repeat what the data says, for those who read no more than this.
	Kind         Kind  `json:"kind,omitempty"`
	DataRevision int64 `json:"dataRevision,omitempty"`
	Keys         int   `json:"keys,omitempty"`
	// TakenOn is the node that gave the snapshot.
	TakenOn string   `json:"takenOn"`
	Members []string `json:"members"`
	Nodes   []Node   `json:"nodes"`
	Secrets []Secret `json:"secrets"`
}

// Node is what a node ran.
type Node struct {
	Name              string `json:"name"`
	Role              string `json:"role"`
	Version           string `json:"version"`
	KubernetesVersion string `json:"kubernetesVersion"`
}

// Secret stands for one secret that the data depends on. Each has its own, so that a rotation of one does not make
// every snapshot foreign.
type Secret struct {
	// Name is the operator's, such as "secretbox key".
	Name   string `json:"name"`
	Digest string `json:"digest"`
}
