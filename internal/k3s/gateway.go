package k3s

import (
	"context"
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gitopsctl/gitopsctl/internal/driver"
	"github.com/gitopsctl/gitopsctl/internal/kube"
	"github.com/gitopsctl/gitopsctl/internal/plan"
)

// crdReleases maps a packaged component to the Helm release that holds its CRDs, and nothing else.
var crdReleases = map[string]string{"traefik": "traefik-crd", "gateway-api-crd": "gateway-api-crd"}

// protectGatewayCRDs comes before the servers disable the charts that brought the Gateway API
// CRDs. K3s then uninstalls those, and a deleted CRD takes every route with it. Helm goes by its
// own record and not by the live objects, so the record is what has to go first.
func (p *proposal) protectGatewayCRDs(ctx context.Context) error {
	if p.cluster.GatewayAPI == nil || p.view.Kube == nil {
		return nil
	}
	for _, component := range keysOfBoth(crdReleases, nil) {
		disables := slices.ContainsFunc(servers(p.seen), func(o *observed) bool {
			return slices.Contains(o.wanted.settings["disable"], component) && !slices.Contains(o.live.settings["disable"], component)
		})
		if !disables {
			continue
		}
		if component == "traefik" && slices.ContainsFunc(p.Tasks, func(t driver.Task) bool { return t.Restart }) {
			p.warn("gatewayAPI disables the packaged Traefik, whose chart would fight over the CRDs: its Ingresses need another controller")
		}
		release := crdReleases[component]
		records, err := helmRecords(ctx, p.view.Kube, release)
		if err != nil {
			return fmt.Errorf("read the Helm release %s: %w", release, err)
		}
		if len(records) > 0 {
			p.Tasks = append(p.Tasks, orphanTask(release, records))
		}
	}
	return nil
}

func helmRecords(ctx context.Context, client *kube.Client, release string) (names []string, err error) {
	list, err := client.Typed.CoreV1().Secrets(kube.Namespace).List(ctx, metav1.ListOptions{LabelSelector: "owner=helm,name=" + release})
	if err != nil {
		return nil, err
	}
	for _, secret := range list.Items {
		names = append(names, secret.Name)
	}
	return names, nil
}

func orphanTask(release string, records []string) driver.Task {
	task := driver.Task{
		Step:  plan.Step{Action: plan.Apply, Target: release, Summary: "make Helm forget this release, so that its CRDs and all routes outlive it"},
		Phase: driver.AddOns, Rank: -1, Before: driver.Digest(records...),
	}
	for _, name := range records {
		task.Changes = append(task.Changes, plan.Change{Op: plan.Removed, Path: "Secret/" + kube.Namespace + "/" + name})
	}
	task.Done = func(ctx context.Context, run driver.Run) (string, error) {
		client, err := run.Kube(ctx)
		if err != nil {
			return awaitedAPI(err), nil
		}
		for _, name := range records {
			if err := client.Typed.CoreV1().Secrets(kube.Namespace).Delete(ctx, name, metav1.DeleteOptions{}); err != nil && !apierrors.IsNotFound(err) {
				return awaitedAPI(err), nil
			}
		}
		return "", nil
	}
	return task
}
