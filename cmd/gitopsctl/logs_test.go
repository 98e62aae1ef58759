package main

import (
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
