package reconcile

import (
	"context"
	"fmt"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/driver"
	"github.com/gitopsctl/gitopsctl/internal/kube"
	"github.com/gitopsctl/gitopsctl/internal/spec/check"
)

// awaitedChecks names the first of rollout.checks that does not hold, or returns "".
func (x *execution) awaitedChecks(ctx context.Context) (string, error) {
	for _, spec := range x.cluster.Rollout.Checks {
		program, err := check.Compile(spec.Expression)
		if err != nil {
			return "", fmt.Errorf("check %s: %w", spec.Name, err)
		}
		client, err := x.distribution.Kubernetes(ctx)
		if err != nil {
			return driver.AwaitedAPI(err), nil
		}
		if problem := checkProblem(ctx, client, spec, program); problem != "" {
			return fmt.Sprintf("check %s to hold (%s)", spec.Name, problem), nil
		}
	}
	return "", nil
}

// checkProblem fails closed: no object, or an expression that cannot be evaluated, is no pass.
func checkProblem(ctx context.Context, client *kube.Client, spec clusters.Check, program *check.Program) string {
	kind := schema.FromAPIVersionAndKind(spec.APIVersion, spec.Kind)
	mapping, err := client.Mapper.RESTMapping(kind.GroupKind(), kind.Version)
	if err != nil {
		client.Mapper.Reset()
		return err.Error()
	}
	options := metav1.ListOptions{LabelSelector: spec.Selector}
	if spec.Object != "" {
		options.FieldSelector = fields.OneTermEqualSelector("metadata.name", spec.Object).String()
	}
	namespace := spec.Namespace
	if mapping.Scope.Name() == meta.RESTScopeNameRoot {
		namespace = ""
	}
	list, err := client.Dynamic.Resource(mapping.Resource).Namespace(namespace).List(ctx, options)
	if err != nil {
		return err.Error()
	}
	if len(list.Items) == 0 {
		return "it selects no " + spec.Kind
	}
	for _, object := range list.Items {
		// An evaluation error may quote the object, which may be secret.
		switch holds, err := program.Holds(object.Object); {
		case err != nil:
			return fmt.Sprintf("it cannot be evaluated on %s %s; is a field missing?", spec.Kind, object.GetName())
		case !holds:
			return fmt.Sprintf("it is false for %s %s", spec.Kind, object.GetName())
		}
	}
	return ""
}
