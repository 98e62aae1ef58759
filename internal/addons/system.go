package addons

import (
	"context"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/gitopsctl/gitopsctl/internal/driver"
	"github.com/gitopsctl/gitopsctl/internal/kube"
	"github.com/gitopsctl/gitopsctl/internal/plan"
	"github.com/gitopsctl/gitopsctl/internal/plan/redact"
)

// System says what applying a distribution's own objects would change, by a dry run.
func System(
	ctx context.Context, k *kube.Client, wanted []*unstructured.Unstructured, r *redact.Redactor,
) ([]plan.Change, error) {
	compared := make([]*comparison, len(wanted))
	for i, object := range wanted {
		target, err := locate(k, object, nil)
		if err != nil {
			return nil, err
		}
		compared[i] = &comparison{located: target}
	}
	if err := inParallel(compared, func(c *comparison) error { return c.compare(ctx, r) }); err != nil {
		return nil, r.Error(err)
	}
	var changes []plan.Change
	for _, c := range compared {
		changes = append(changes, c.changes...)
	}
	return changes, nil
}

// ApplySystem applies a distribution's own objects and awaits them. They stay the
// distribution's: they enter no inventory, and are never pruned.
func ApplySystem(
	ctx context.Context, run driver.Run, wanted []*unstructured.Unstructured, timeout time.Duration,
) error {
	return writer{session: session{run: run, timeout: timeout}}.sync(ctx, wanted, &source{})
}
