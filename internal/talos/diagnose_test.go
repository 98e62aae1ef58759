package talos

import (
	"slices"
	"strings"
	"testing"

	machineapi "github.com/siderolabs/talos/pkg/machinery/api/machine"
)

func TestAServicesStateHoldsNoneOfItsMessages(t *testing.T) {
	const crash = `Error running Containerd(x), going to restart forever: ` +
		`task "x" failed: exit code 2 (last log "MARKER")`
	for _, test := range []struct {
		name, state, message string
		unknown, healthy     bool
		want                 string
	}{
		{"kubelet", "Waiting", crash, false, false, "exits and is started again, last exit code 2"},
		{"kubelet", "Running", "Health check failed: MARKER", false, false, "running, but not healthy"},
		{"kubelet", "Finished", "MARKER", true, false, "finished"},
		{"etcd", "Failed", `failed to pull image "MARKER"`, true, false, "failed: its image cannot be pulled"},
		{"ext-a", "Waiting", "Waiting for network", true, false, "waiting for network"},
		{"ext-a", "Running", "Started task MARKER", true, true, "running"},
		{"ext-a", "Finished", "MARKER", true, true, "finished"},
	} {
		p := partOf(&machineapi.ServiceInfo{
			Id: test.name, State: test.state, Health: &machineapi.ServiceHealth{Unknown: test.unknown},
			Events: &machineapi.ServiceEvents{Events: []*machineapi.ServiceEvent{
				{State: test.state, Msg: test.message},
			}},
		})
		if p.State != test.want || p.Healthy != test.healthy {
			t.Errorf("%+v: got %+v", test, p.Component)
		}
	}
}

func TestOnlyAControllersLastRunCounts(t *testing.T) {
	for events, want := range map[string]string{
		"controller failed:a.B|controller starting:a.B":                     "running",
		"reconcile failed:a.B|reconcile succeeded:a.B":                      "running",
		"controller failed:a.B|restarting controller in 1s:a.B":             "a.B fails",
		"controller failed:k8s.KubeletSpecController|controller failed:a.B": "k8s.KubeletSpecController fails",
	} {
		var log []string
		for event := range strings.SplitSeq(events, "|") {
			message, name, _ := strings.Cut(event, ":")
			log = append(log, "2000-01-01T00:00:00.000Z ERROR "+message+` {"component": "c", "controller": "`+name+`"}`)
		}
		if p, ofConfig := controllersOf(log); p.State != want || ofConfig != strings.HasPrefix(want, "k8s.") {
			t.Errorf("%s: got %+v, %t", events, p.Component, ofConfig)
		}
	}
}

func TestThePiecesOfAPodsLongLineAreJoined(t *testing.T) {
	var lines []string
	take := withoutRuntimePrefix(func(line string) { lines = append(lines, line) })
	for _, piece := range []string{"T stderr P a sec", "T stderr F ret", "T stdout F "} {
		take(piece)
	}
	if !slices.Equal(lines, []string{"a secret", ""}) {
		t.Errorf("got %q", lines)
	}
}
