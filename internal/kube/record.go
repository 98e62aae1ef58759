package kube

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const (
	// stateName names both the Lease and the record's ConfigMap.
	stateName     = "gitopsctl"
	recordKey     = "record.json"
	recordVersion = 2
)

// Record is the little that observing a cluster cannot tell.
type Record struct {
	Version int `json:"version"`
	// Owner is the folder of the spec that was last applied, and Root the path of that fleet in its repository.
	// Root is empty while no apply has come from one.
	Owner           string `json:"owner,omitempty"`
	Root            string `json:"root,omitempty"`
	AppliedRevision string `json:"appliedRevision,omitempty"`
	FailedRevision  string `json:"failedRevision,omitempty"`
	// Reached is the last commit from which a rollout began, leaving out pull requests that were still open.
	Reached Commit `json:"reached,omitzero"`
	// Nodes holds the keyed digest of each node's config as we left it.
	Nodes map[string]string `json:"nodes,omitempty"`
	// Installers says, by node, which installer image gave it the Talos that it runs.
	Installers map[string]string `json:"installers,omitempty"`
	// Installed says, by node, what an installer has written that the node has not been seen to boot.
	Installed map[string]Installed `json:"installed,omitempty"`
	// Snapshot names the snapshot from before a change that is not finished yet.
	Snapshot string `json:"snapshot,omitempty"`
	// Manifests is the inventory, by the manifest's name.
	Manifests map[string]Inventory `json:"manifests,omitempty"`
	// SystemManifestsDue is true from a change to Talos's own manifests until they are synced.
	SystemManifestsDue bool `json:"systemManifestsDue,omitempty"`
	// Paused is the reason for the brake, and empty when it is off.
	Paused string `json:"paused,omitempty"`
	// HeldBy is the pull request that was applied before its merge.
	HeldBy string `json:"heldBy,omitempty"`
	// Restored is the last restore.
	Restored Restored `json:"restored,omitzero"`
}

// Restored is a restore that has brought its snapshot back.
type Restored struct {
	Started  time.Time `json:"started"`
	Snapshot string    `json:"snapshot"`
	// Unseen is true until a whole apply has ended, and keeps unattended runs from changing anything.
	Unseen bool `json:"unseen,omitempty"`
}

// Installed is a Talos on a node's disk, which any reboot starts.
type Installed struct {
	// Boot is the one in which the installer ran.
	Boot string `json:"boot"`
	// Release is as in Record.Installers, and Image the keyed digest of the installer's name.
	Release string `json:"release"`
	Image   string `json:"image"`
	// Done is false while it is not known whether the disk holds it.
	Done bool `json:"done,omitempty"`
}

// Commit is a commit of the fleet. Its time is zero where that is not known.
type Commit struct {
	Hash string    `json:"hash"`
	Time time.Time `json:"time,omitzero"`
}

// WasApplied reports whether an apply has ever begun on the cluster.
func (r Record) WasApplied() bool {
	for _, inventory := range r.Manifests {
		if inventory.Digest != "" {
			return true
		}
	}
	return r.AppliedRevision != "" || r.FailedRevision != "" || len(r.Nodes) > 0
}

// Record reads the record, which is empty in a cluster that we never changed.
func (c *Client) Record(ctx context.Context) (Record, error) {
	record, _, err := c.readRecord(ctx)
	return record, err
}

// UpdateRecord changes the record. change may run more than once; its error cancels the update.
func (c *Client) UpdateRecord(ctx context.Context, change func(*Record) error) error {
	return untilUncontested(func() error {
		record, stored, err := c.readRecord(ctx)
		if err != nil {
			return err
		}
		if err := change(&record); err != nil {
			return err
		}
		text, err := json.Marshal(record)
		if err != nil {
			return err
		}
		configMaps := c.Typed.CoreV1().ConfigMaps(Namespace)
		switch {
		case stored == nil:
			_, err = configMaps.Create(ctx, &corev1.ConfigMap{
				ObjectMeta: metav1.ObjectMeta{Name: stateName},
				Data:       map[string]string{recordKey: string(text)},
			}, metav1.CreateOptions{})
		case stored.Data[recordKey] != string(text):
			stored.Data[recordKey] = string(text)
			_, err = configMaps.Update(ctx, stored, metav1.UpdateOptions{})
		}
		return err
	})
}

func (c *Client) readRecord(ctx context.Context) (Record, *corev1.ConfigMap, error) {
	record := Record{
		Version: recordVersion,
		Nodes:   map[string]string{}, Installers: map[string]string{}, Manifests: map[string]Inventory{},
		Installed: map[string]Installed{},
	}
	stored, err := c.Typed.CoreV1().ConfigMaps(Namespace).Get(ctx, stateName, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return record, nil, nil
	}
	if err != nil {
		return record, nil, err
	}
	if err := DecodeStored([]byte(stored.Data[recordKey]), recordVersion, &record); err != nil {
		return record, nil, fmt.Errorf("ConfigMap %s/%s: %w", Namespace, stateName, err)
	}
	// Version 1 knew only the applied revision, which under a hold is a pull request's.
	if record.Version == 1 && record.HeldBy == "" {
		record.Reached.Hash = record.AppliedRevision
	}
	record.Version = recordVersion
	return record, stored, nil
}
