package main

import (
	"errors"
	"io"
	"strings"
	"testing"

	"github.com/gitopsctl/gitopsctl/reconcile"
)

func TestLogsComeUnderTheirHeadingsAndAsPlainText(t *testing.T) {
	var out strings.Builder
	p := &logPrinter{to: &out, node: "cp1"}
	p.found([]reconcile.Component{
		{Name: "apid", Healthy: true}, {Name: "etcd", State: "failed"}, {Name: "kubelet", State: "waiting"},
	})
	p.line("kubelet", "a\x1b]0;title\a\rb")
	p.lineAsJSON("kubelet", "\u009b2J")
	const want = "== etcd on cp1: failed\n\n== kubelet on cp1: waiting\n" + `a\x1b]0;title\a\rb` + "\n" +
		`{"node":"cp1","service":"kubelet","line":"\\u009b2J"}` + "\n"
	if out.String() != want {
		t.Errorf("got %q", &out)
	}
}

func TestAJobsOutputGetsNoLogs(t *testing.T) {
	result := &reconcile.Result{Failures: []reconcile.Failure{{
		Unwell: []reconcile.Component{{Name: "kubelet", Log: []string{"a line of its log"}}},
	}}}
	for _, ci := range []string{"", "true"} {
		t.Setenv("CI", ci)
		var out strings.Builder
		a := &app{root: t.TempDir(), stdout: io.Discard, stderr: &out, rootIsNamed: func() bool { return true }}
		_ = a.newApplier().explain(result, errors.New("it broke"))
		if !strings.Contains(out.String(), "kubelet") || strings.Contains(out.String(), "of its log") != (ci == "") {
			t.Errorf("with CI=%s, apply prints\n%s", ci, &out)
		}
		command := newLogsCommand(a)
		err := command.RunE(command, []string{"lab", "cp1"})
		if errors.Is(err, errLogsInJob) != (ci != "") {
			t.Errorf("with CI=%s, logs ends with %v", ci, err)
		}
	}
}
