package k3shost

import (
	"context"
	"crypto/rand"
	"encoding/base64"
	"errors"
	"fmt"
	"strings"
	"time"

	"golang.org/x/crypto/scrypt"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const (
	passwordFile = "/etc/rancher/node/password"
	// passwordCost is in the hash. K3s's is 15, which takes too long here.
	passwordCost    = 2
	passwordTimeout = 10 * time.Second
)

var errPassword = errors.New("node password rejected, duplicate hostname")

func passwordSecret(node string) string { return strings.ToLower(node) + ".node-password.k3s" }

func hashPassword(password, salt []byte) string {
	key, _ := scrypt.Key(password, salt, 1<<passwordCost, 8, 1, 64)
	return fmt.Sprintf("$1:%x:%d:8:1:%s", salt, passwordCost, base64.RawStdEncoding.EncodeToString(key))
}

// checkPassword lets the first machine that asks for a node's name keep it.
func (h *Host) checkPassword(p *process) error {
	ctx, cancel := context.WithTimeout(context.Background(), passwordTimeout)
	defer cancel()
	password, found := h.Disk.Read(passwordFile)
	if !found {
		password = []byte(rand.Text() + "\n")
		h.write(passwordFile, string(password))
	}
	password = []byte(strings.TrimSpace(string(password)))
	secrets, name := h.site.Cluster.Kube.Typed.CoreV1().Secrets(metav1.NamespaceSystem), passwordSecret(p.nodeName())
	secret, err := secrets.Get(ctx, name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		secret, err = secrets.Create(ctx, &corev1.Secret{
			ObjectMeta: metav1.ObjectMeta{Name: name},
			Data:       map[string][]byte{"hash": []byte(hashPassword(password, []byte(rand.Text()[:8])))},
		}, metav1.CreateOptions{})
	}
	if err != nil {
		return fmt.Errorf("%w: %w", errNotYet, err)
	}
	var salt []byte
	hash := string(secret.Data["hash"])
	if _, err := fmt.Sscanf(hash, "$1:%x:", &salt); err != nil || hashPassword(password, salt) != hash {
		return errPassword
	}
	return nil
}

// retryPassword is what a server's own agent does while its password is refused.
func (h *Host) retryPassword() {
	if h.refused {
		h.after(h.site.RebootTime, func() {
			h.refused = h.checkPassword(h.process) != nil
			h.publish()
			h.retryPassword()
		})
	}
}

func (s *Site) deletePassword(node string) error {
	ctx, cancel := context.WithTimeout(context.Background(), passwordTimeout)
	defer cancel()
	secrets := s.Cluster.Kube.Typed.CoreV1().Secrets(metav1.NamespaceSystem)
	if err := secrets.Delete(ctx, passwordSecret(node), metav1.DeleteOptions{}); !apierrors.IsNotFound(err) {
		return err
	}
	return nil
}
