package kube

import (
	"context"
	"encoding/json"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const (
	// masksName is not the record's name, which the controller's own Secret has, in whatever namespace it runs.
	masksName    = "gitopsctl-masks"
	masksKey     = "masks.json"
	masksVersion = 1
)

// Masks is what a cluster remembers of its secrets, so that one stays masked after it has left the spec. It stands in
// a Secret of its own, since it holds a key, and since it must outlive a record that somebody deletes.
type Masks struct {
	Version int `json:"version"`
	// Key keys every digest that the cluster stores. It stays when a token changes. It is empty before the first apply.
	Key []byte `json:"key"`
	// Digests stand for the values that were applied as secrets, in the form of package redact.
	Digests []byte `json:"digests,omitempty"`
	// Incomplete is true while the cluster may hold a secret that Digests lacks.
	Incomplete bool `json:"incomplete,omitempty"`
	// Readers are the keys that could read the secrets at the last apply.
	Readers *Readers `json:"readers,omitempty"`
}

// Readers lists public keys.
type Readers struct {
	// Files has each SOPS file's recipients, by its path from the cluster's folder.
	Files     map[string][]string `json:"files,omitempty"`
	Snapshots []string            `json:"snapshots,omitempty"`
}

// Masks reads the masks.
func (c *Client) Masks(ctx context.Context) (Masks, error) {
	masks, _, err := c.readMasks(ctx)
	return masks, err
}

// UpdateMasks changes the masks. change may run more than once.
func (c *Client) UpdateMasks(ctx context.Context, change func(*Masks)) error {
	return untilUncontested(func() error {
		masks, stored, err := c.readMasks(ctx)
		if err != nil {
			return err
		}
		change(&masks)
		text, err := json.Marshal(masks)
		if err != nil {
			return err
		}
		secrets := c.Typed.CoreV1().Secrets(Namespace)
		switch {
		case stored == nil:
			_, err = secrets.Create(ctx, &corev1.Secret{
				ObjectMeta: metav1.ObjectMeta{Name: masksName}, Data: map[string][]byte{masksKey: text},
			}, metav1.CreateOptions{})
		case string(stored.Data[masksKey]) != string(text):
			stored.Data[masksKey] = text
			_, err = secrets.Update(ctx, stored, metav1.UpdateOptions{})
		}
		return err
	})
}

func (c *Client) readMasks(ctx context.Context) (Masks, *corev1.Secret, error) {
	masks := Masks{Version: masksVersion}
	stored, err := c.Typed.CoreV1().Secrets(Namespace).Get(ctx, masksName, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return masks, nil, nil
	}
	if err != nil {
		return masks, nil, err
	}
	if err := DecodeStored(stored.Data[masksKey], masksVersion, &masks); err != nil {
		return masks, nil, fmt.Errorf("the Secret %s/%s: %w", Namespace, masksName, err)
	}
	return masks, stored, nil
}
