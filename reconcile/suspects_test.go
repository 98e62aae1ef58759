package reconcile

import (
	"slices"
	"strings"
	"testing"

	"github.com/gitopsctl/gitopsctl/internal/plan"
)

func TestTheLikeliestChange(t *testing.T) {
	changes := []plan.Change{
		{Op: plan.Added, Path: "kubelet.max-pods", After: "250"},
		{Op: plan.Added, Path: "kubelet.feature-gates", After: "Known=true,Misspelt=true"},
		{Op: plan.Added, Path: "kube-apiserver.feature-gates", After: "Other=false"},
		{Op: plan.Added, Path: "kube-apiserver.v", After: "2"},
		plan.NewChange("sysctls.vm.swappiness", "60", "10"),
	}
	affects := func(c plan.Change, component string) bool { return strings.HasPrefix(c.Path, component+".") }
	for _, c := range []struct {
		component, log string
		want           []int
		evidence       plan.Evidence
	}{
		{"kubelet", "FLAG: --max-pods=\"250\"\nError: unrecognized feature gate: Misspelt", []int{1}, plan.NamedInLog},
		{"kube-apiserver", "invalid argument for \"--feature-gates\" flag.", []int{2}, plan.NamedInLog},
		{"kubelet", "cannot read vm/swappiness", []int{4}, plan.NamedInLog},
		{"kubelet", "ready=true, v 2, 250 max-pods-per-core", []int{0, 1}, plan.ReadByUnwell},
		{"etcd", "healthy=false", []int{0, 1, 2, 3, 4}, plan.JustMade},
	} {
		unwell := []plan.Component{{Name: c.component, Log: strings.Split(c.log, "\n")}}
		suspects, evidence := likeliest(changes, unwell, affects)
		var got []int
		for _, suspect := range suspects {
			got = append(got, slices.Index(changes, suspect))
		}
		if !slices.Equal(got, c.want) || evidence != c.evidence {
			t.Errorf("%s says %q: got %v by %s", c.component, c.log, got, evidence)
		}
	}
}
