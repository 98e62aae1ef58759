package driver

import (
	"context"
	"errors"
	"net/url"
	"strings"
	"syscall"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/gitopsctl/gitopsctl/internal/kube"
	"github.com/gitopsctl/gitopsctl/internal/plan"
	"github.com/gitopsctl/gitopsctl/internal/version"
)

func TestWhatRunsUnattended(t *testing.T) {
	for action, unattended := range map[plan.Action]bool{
		plan.Configure: true, plan.Upgrade: true, plan.Enroll: true, plan.Prune: true,
		plan.Remove: false, plan.Bootstrap: false, "defragment": false, "": false,
	} {
		if person := TraitsOf(action).Person; (person == "") != unattended {
			t.Errorf("%q: the reason for a person is %q", action, person)
		}
	}
	if task := NodeTask("defragment", "cp1"); !task.Disrupts || task.Baseline != KeepBaseline {
		t.Errorf("an unknown action skips the quorum gate, or hides drift: %+v", task)
	}
}

func TestAnAddOnsUpgradeTakesNoNodeDown(t *testing.T) {
	task := ClusterTask(plan.Step{Action: plan.Upgrade, Target: "cilium"})
	if task.Phase != AddOns || task.Disrupts || task.Drain || task.Snapshot {
		t.Errorf("got %+v", task)
	}
}

func TestFinishingARebootKeepsTheBaseline(t *testing.T) {
	for interrupted, want := range map[plan.Action]Baseline{plan.Reboot: KeepBaseline, plan.Upgrade: NewBaseline} {
		if got := FinishTask("cp1", interrupted).Baseline; got != want {
			t.Errorf("%s: got %d, want %d", interrupted, got, want)
		}
	}
}

func TestOnlyWhatMayPassIsAwaited(t *testing.T) {
	nodes, namespaces := schema.GroupResource{Resource: "nodes"}, schema.GroupResource{Resource: "namespaces"}
	for err, awaited := range map[error]bool{
		&url.Error{Op: "Get", Err: syscall.ECONNREFUSED}:                                 true,
		context.DeadlineExceeded:                                                         true,
		errors.New("http2: client connection lost"):                                      true,
		errors.New("stream error when reading response body"):                            true,
		apierrors.NewConflict(nodes, "cp1", errors.New("modified")):                      true,
		apierrors.NewInternalError(errors.New("failed calling webhook")):                 true,
		apierrors.NewForbidden(nodes, "", errors.New("not yet ready to handle request")): true,
		apierrors.NewNotFound(namespaces, "kube-system"):                                 true,

		apierrors.NewNotFound(namespaces, "shop"):                  false,
		apierrors.NewForbidden(nodes, "cp1", errors.New("denied")): false,
		apierrors.NewBadRequest("bad"):                             false,
		kube.ErrFormat:                                             false,
		&kube.HeldError{Holder: "another"}:                         false,
	} {
		connect := func(context.Context) (*kube.Client, error) { return &kube.Client{}, nil }
		call := func(context.Context, *kube.Client) (string, error) { return "", err }
		awaiting, got := OverKube(connect, call)(t.Context())
		if (awaiting != "") != awaited || (got == nil) != awaited {
			t.Errorf("%v: awaits %q, with the error %v", err, awaiting, got)
		}
	}
}

func TestAnOutageIsNamedByItsCause(t *testing.T) {
	err := &url.Error{Op: "Get", URL: "https://127.0.0.10:6443/api/v1/nodes?timeout=10s", Err: syscall.ECONNREFUSED}
	if got := AwaitedAPI(err); got != "the Kubernetes API (connection refused)" {
		t.Errorf("got %q", got)
	}
}

func TestSkippedMinor(t *testing.T) {
	for move, next := range map[[2]string]string{
		{"1.12.6", "1.12.7"}: "", {"1.12.6", "1.13.0"}: "", {"1.13.0", "1.12.6"}: "",
		{"1.12.6", "1.14.0"}: "v1.13", {"1.14.0", "1.11.0"}: "v1.13", {"1.12.6", "2.13.0"}: "v1.13",
	} {
		blocker, skips := SkippedMinor("Talos", "talos.version", version.MustParse(move[0]), version.MustParse(move[1]))
		if skips != (next != "") || !strings.Contains(blocker.Hint, next) {
			t.Errorf("%v: skips is %t, with the hint %q", move, skips, blocker.Hint)
		}
	}
}
