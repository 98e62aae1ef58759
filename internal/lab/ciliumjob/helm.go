package ciliumjob

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// release is a record of Helm's Secret storage, without the chart's files.
type release struct {
	Name string `json:"name"`
	Info struct {
		FirstDeployed time.Time `json:"first_deployed"`
		LastDeployed  time.Time `json:"last_deployed"`
		Description   string    `json:"description,omitempty"`
		Status        string    `json:"status"`
	} `json:"info"`
	Chart struct {
		Metadata struct {
			Name       string `json:"name"`
			Version    string `json:"version"`
			APIVersion string `json:"apiVersion"`
			AppVersion string `json:"appVersion"`
		} `json:"metadata"`
	} `json:"chart"`
	Config    values `json:"config,omitempty"`
	Version   int    `json:"version"`
	Namespace string `json:"namespace"`
}

func newRelease(revision int, status string, config values) *release {
	r := &release{Name: "cilium", Namespace: namespace, Version: revision, Config: config}
	r.Info.Status, r.Info.FirstDeployed, r.Info.LastDeployed = status, time.Now(), time.Now()
	r.Chart.Metadata.Name, r.Chart.Metadata.APIVersion = "cilium", "v2"
	return r
}

// history returns the revisions, oldest first.
func (c *cli) history(ctx context.Context) ([]*release, error) {
	secrets, err := c.kube.Typed.CoreV1().Secrets(namespace).List(ctx,
		metav1.ListOptions{LabelSelector: "name=cilium,owner=helm"})
	if err != nil {
		return nil, err
	}
	history := make([]*release, len(secrets.Items))
	for i, secret := range secrets.Items {
		unzipped, err := gzip.NewReader(base64.NewDecoder(base64.StdEncoding, bytes.NewReader(secret.Data["release"])))
		if err != nil {
			return nil, err
		}
		if err := json.NewDecoder(unzipped).Decode(&history[i]); err != nil {
			return nil, err
		}
	}
	slices.SortFunc(history, func(a, b *release) int { return cmp.Compare(a.Version, b.Version) })
	return history, nil
}

func (c *cli) save(ctx context.Context, r *release) error {
	var zipped bytes.Buffer
	zipper := gzip.NewWriter(&zipped)
	if err := errors.Join(json.NewEncoder(zipper).Encode(r), zipper.Close()); err != nil {
		return err
	}
	secret := &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{
			Name: fmt.Sprintf("sh.helm.release.v1.%s.v%d", r.Name, r.Version),
			Labels: map[string]string{
				"name": r.Name, "owner": "helm", "status": r.Info.Status, "version": strconv.Itoa(r.Version),
			},
		},
		Type: "helm.sh/release.v1",
		Data: map[string][]byte{"release": base64.StdEncoding.AppendEncode(nil, zipped.Bytes())},
	}
	secrets := c.kube.Typed.CoreV1().Secrets(namespace)
	_, err := secrets.Create(ctx, secret, metav1.CreateOptions{})
	if apierrors.IsAlreadyExists(err) {
		_, err = secrets.Update(ctx, secret, metav1.UpdateOptions{})
	}
	return err
}
