package talos

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/siderolabs/talos/pkg/machinery/client"
	configres "github.com/siderolabs/talos/pkg/machinery/resources/config"
	"github.com/siderolabs/talos/pkg/machinery/resources/secrets"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gitopsctl/gitopsctl/internal/driver"
	"github.com/gitopsctl/gitopsctl/internal/kube"
	"github.com/gitopsctl/gitopsctl/internal/plan"
	"github.com/gitopsctl/gitopsctl/internal/talos/talosdoc"
	"github.com/gitopsctl/gitopsctl/internal/yaml/yamlnode"
)

// The ranks within a rotation of the tokens.
const (
	tokensOnControlPlanes = iota
	tokensOnWorkers
	tokensOnLastControlPlane
	deleteTokens
)

func (r *reading) machineToken() string { return r.stored.active.text(talosdoc.TrustdToken) }

func (p *planner) firstTokensRank() int {
	if len(p.trustdToken.previous) == 0 {
		return tokensRank
	}
	nodes := p.staying()
	if slices.ContainsFunc(nodes, func(r *reading) bool { return r.machineToken() != nodes[0].machineToken() }) {
		return begunTokensRank
	}
	return tokensRank
}

// rotateTokens gives the node both new tokens in one step, since one of them takes a reboot before Talos 1.14.
func (r *route) rotateTokens() error {
	n, documents, changes := r.reading, r.at.config.documents, false
	for path, token := range map[talosdoc.Path]succession{
		talosdoc.TrustdToken: r.trustdToken, talosdoc.BootstrapToken: r.bootstrapToken,
	} {
		if token.replaces(r.at.config.text(path)) {
			documents, changes = documents.With(path, yamlnode.String(token.current)), true
		}
	}
	if !changes {
		return nil
	}
	rank := tokensOnWorkers
	if n.controlPlane() {
		rank = r.tokenRankOf(n)
	}
	secret := r.awaitedTokenSecret(documents.Text(talosdoc.BootstrapToken))
	asksAgain := !n.controlPlane() && documents.Text(talosdoc.TrustdToken) != n.machineToken()
	return r.takeRotation(documents, r.firstTokensRank()+rank, "take the new tokens", func(task *driver.Task) {
		task.Disrupts = task.Disrupts || n.controlPlane()
		if rank == tokensOnControlPlanes {
			task.Done = both(task.Done, secret)
		} else {
			task.Prepare = inOrder(waitFor(r.cluster.Rollout.NodeTimeout, secret), task.Prepare)
		}
		if asksAgain && !task.Reboot {
			task.Done = both(task.Done, n.awaitedNewCertificate)
		}
	})
}

// tokenRankOf keeps the last control plane with a worker's machine token until after the workers. Each control plane
// takes one token and a worker tries them all, so a worker that boots in between still gets its certificate.
func (p *planner) tokenRankOf(n *reading) int {
	planes := slices.DeleteFunc(p.staying(), func(r *reading) bool { return !r.controlPlane() })
	needed := func(plane *reading) bool {
		token, later := plane.machineToken(), planes[slices.Index(planes, plane)+1:]
		return token != p.trustdToken.current &&
			!slices.ContainsFunc(later, func(r *reading) bool { return r.machineToken() == token }) &&
			slices.ContainsFunc(p.staying(), func(r *reading) bool {
				return !r.controlPlane() && r.machineToken() == token
			})
	}
	if !needed(n) {
		return tokensOnControlPlanes
	}
	if n != planes[0] || slices.ContainsFunc(planes, func(r *reading) bool { return !needed(r) }) {
		return tokensOnLastControlPlane
	}
	p.Warn("once %s has the new machine token, a worker with the old one loses its Talos API at its next boot, "+
		"or within a day: see this rollout through at once", n.Name)
	return tokensOnControlPlanes
}

// awaitedNewCertificate proves a worker's new machine token, with which it asks for a certificate at once.
func (n *node) awaitedNewCertificate(ctx context.Context) (string, error) {
	awaiting := n.Name + " to get a certificate with the new token"
	err := n.read(ctx, func(ctx context.Context, c *client.Client) error {
		active, err := readUndecoded(ctx, c, configres.NamespaceName, configres.MachineConfigType, configres.ActiveID)
		if err != nil || active == nil {
			return err
		}
		issued, err := readUndecoded(ctx, c, secrets.NamespaceName, secrets.APIType, secrets.APIID)
		if issued != nil && !issued.Metadata().Updated().Before(active.Metadata().Updated()) {
			awaiting = ""
		}
		return err
	})
	if err != nil {
		return fmt.Sprintf("%s (%v)", awaiting, err), nil
	}
	return awaiting, nil
}

func tokenSecret(token string) string { return tokenSecretPrefix + tokenID(token) }

// awaitedTokenSecret awaits the Secret that makes a bootstrap token work, which a control plane creates.
func (d *Driver) awaitedTokenSecret(token string) driver.Probe {
	return driver.OverKube(d.Kubernetes, func(ctx context.Context, c *kube.Client) (string, error) {
		secret, err := c.Typed.CoreV1().Secrets(kube.Namespace).Get(ctx, tokenSecret(token), metav1.GetOptions{})
		_, password, _ := strings.Cut(token, ".")
		if apierrors.IsNotFound(err) || err == nil && string(secret.Data["token-secret"]) != password {
			return "kube-system to have the Secret of the bootstrap token", nil
		}
		return "", err
	})
}

// deleteOldTokens ends the previous bootstrap tokens, whose Secrets never expire and come back with a snapshot.
func (p *planner) deleteOldTokens(ctx context.Context) error {
	token := p.bootstrapToken
	if len(token.previous) == 0 || !p.view.HasAPI() {
		return nil
	}
	due := slices.ContainsFunc(p.running(), func(r *reading) bool {
		return token.replaces(r.stored.active.text(talosdoc.BootstrapToken))
	})
	if !due && !p.view.Offline {
		left, err := p.oldTokenSecrets(ctx, p.view.Kube)
		if due = len(left) > 0; err != nil {
			return fmt.Errorf("look for the old bootstrap token: %w", err)
		}
	}
	if !due {
		return nil
	}
	task := driver.ClusterTask(plan.Step{
		Action: plan.Rotate, Target: "bootstrap-token", Summary: "delete the old token's Secret",
		Losses: []plan.Loss{{
			Kind: plan.LostCredential, Target: "the old tokens", Why: "no machine joins with a config from before",
		}},
	})
	task.Rank, task.After = p.firstTokensRank()+deleteTokens, plan.Digest(token.current)
	task.Prepare = waitFor(p.cluster.Rollout.NodeTimeout, p.awaitedTokenSecret(token.current))
	task.Run = func(ctx context.Context, run driver.Run) error {
		return driver.Persist(ctx, run, func(ctx context.Context, c *kube.Client) error {
			left, err := p.oldTokenSecrets(ctx, c)
			for _, name := range left {
				err := c.Typed.CoreV1().Secrets(kube.Namespace).Delete(ctx, name, metav1.DeleteOptions{})
				if err != nil && !apierrors.IsNotFound(err) {
					return err
				}
			}
			return err
		})
	}
	p.Add(task)
	return nil
}

func (d *Driver) oldTokenSecrets(ctx context.Context, c *kube.Client) (names []string, _ error) {
	for _, token := range d.bootstrapToken.previous {
		_, err := c.Typed.CoreV1().Secrets(kube.Namespace).Get(ctx, tokenSecret(token), metav1.GetOptions{})
		if err == nil {
			names = append(names, tokenSecret(token))
		} else if !apierrors.IsNotFound(err) {
			return nil, err
		}
	}
	return names, nil
}
