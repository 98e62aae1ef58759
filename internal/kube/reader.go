package kube

import (
	"context"
	"fmt"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coreapply "k8s.io/client-go/applyconfigurations/core/v1"
	rbacapply "k8s.io/client-go/applyconfigurations/rbac/v1"
)

const (
	// ReaderName names the ServiceAccount of read-only kubeconfigs, and its ClusterRole.
	ReaderName = "gitopsctl-reader"
	// ShortestToken is the least life that an API server gives a token.
	ShortestToken = 10 * time.Minute
)

// ReaderToken returns a token that reads all but Secrets, and changes nothing. Kubernetes binds no user or group to
// such rights by itself, so the account and its bindings are made first.
func (c *Client) ReaderToken(ctx context.Context, life time.Duration) (string, error) {
	if err := c.applyReader(ctx); err != nil {
		return "", fmt.Errorf("set up the ServiceAccount %s/%s: %w", Namespace, ReaderName, err)
	}
	request, err := c.Typed.CoreV1().ServiceAccounts(Namespace).CreateToken(ctx, ReaderName,
		&authenticationv1.TokenRequest{
			Spec: authenticationv1.TokenRequestSpec{ExpirationSeconds: new(int64(life / time.Second))},
		}, metav1.CreateOptions{})
	if err != nil {
		return "", fmt.Errorf("ask for a token: %w", err)
	}
	return request.Status.Token, nil
}

func (c *Client) applyReader(ctx context.Context) error {
	options := metav1.ApplyOptions{FieldManager: FieldManager, Force: true}
	account := coreapply.ServiceAccount(ReaderName, Namespace).WithAutomountServiceAccountToken(false)
	if _, err := c.Typed.CoreV1().ServiceAccounts(Namespace).Apply(ctx, account, options); err != nil {
		return err
	}
	reads := func(group string, resources ...string) *rbacapply.PolicyRuleApplyConfiguration {
		return rbacapply.PolicyRule().WithAPIGroups(group).WithResources(resources...).WithVerbs("get", "list", "watch")
	}
	// Kubernetes's own role "view" covers only what is in a namespace.
	role := rbacapply.ClusterRole(ReaderName).WithRules(
		reads("", "nodes", "persistentvolumes"),
		reads("storage.k8s.io", "storageclasses"),
		reads("apiextensions.k8s.io", "customresourcedefinitions"),
	)
	if _, err := c.Typed.RbacV1().ClusterRoles().Apply(ctx, role, options); err != nil {
		return err
	}
	for name, role := range map[string]string{ReaderName: ReaderName, ReaderName + "-view": "view"} {
		binding := rbacapply.ClusterRoleBinding(name).
			WithRoleRef(rbacapply.RoleRef().WithAPIGroup(rbacv1.GroupName).WithKind("ClusterRole").WithName(role)).
			WithSubjects(rbacapply.Subject().
				WithKind(rbacv1.ServiceAccountKind).WithNamespace(Namespace).WithName(ReaderName))
		if _, err := c.Typed.RbacV1().ClusterRoleBindings().Apply(ctx, binding, options); err != nil {
			return err
		}
	}
	return nil
}
