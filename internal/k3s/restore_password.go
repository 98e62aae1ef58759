package k3s

import (
	"bytes"
	"context"
	"encoding/base64"
	"fmt"
	"strings"

	"golang.org/x/crypto/scrypt"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gitopsctl/gitopsctl/internal/driver"
	"github.com/gitopsctl/gitopsctl/internal/kube"
)

// dropOtherPassword deletes the Secret with which an earlier machine holds this node's name. The machine's own stays,
// since any node could take the name while there is none.
func (n *node) dropOtherPassword(ctx context.Context, run driver.Run) error {
	files, err := n.host.Read(ctx, []string{nodePassword})
	if err != nil {
		return err
	}
	name := strings.ToLower(n.kubeName) + ".node-password.k3s"
	return driver.Persist(ctx, run, func(ctx context.Context, client *kube.Client) error {
		secrets := client.Typed.CoreV1().Secrets(metav1.NamespaceSystem)
		secret, err := secrets.Get(ctx, name, metav1.GetOptions{})
		if err == nil && !isHashOf(string(secret.Data["hash"]), bytes.TrimSpace(files[nodePassword])) {
			run.Say("deleting the node password of the machine that had this name before")
			err = secrets.Delete(ctx, name, metav1.DeleteOptions{})
		}
		if apierrors.IsNotFound(err) {
			return nil
		}
		return err
	})
}

// isHashOf checks a password against K3s's form of an scrypt hash. It refuses costs above K3s's own.
func isHashOf(hash string, password []byte) bool {
	const maxCost, maxBlocks = 15, 8
	var salt []byte
	var cost, blocks uint
	var encoded string
	if _, err := fmt.Sscanf(hash, "$1:%x:%d:%d:1:%s", &salt, &cost, &blocks, &encoded); err != nil ||
		cost > maxCost || blocks == 0 || blocks > maxBlocks {
		return false
	}
	wanted, err := base64.RawStdEncoding.DecodeString(encoded)
	if err != nil || len(wanted) == 0 {
		return false
	}
	key, err := scrypt.Key(password, salt, 1<<cost, int(blocks), 1, len(wanted))
	return err == nil && bytes.Equal(key, wanted)
}
