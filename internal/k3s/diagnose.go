package k3s

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/gitopsctl/gitopsctl/internal/driver"
	"github.com/gitopsctl/gitopsctl/internal/k3s/host"
	"github.com/gitopsctl/gitopsctl/internal/k3s/k3sconf"
	"github.com/gitopsctl/gitopsctl/internal/plan"
)

const (
	// Service names K3s's unit, whatever a host calls that.
	Service = "k3s"
	// resetService names the unit that loads a snapshot.
	resetService = "gitopsctl-reset"

	// linesOfAStart is more than K3s logs before its components run.
	linesOfAStart  = 1000
	journalTimeout = time.Minute
	// steadyAfter is how long K3s has to run before its exits count as past.
	steadyAfter = 30 * time.Second
)

// Embedded are the components that run inside K3s's process. Nothing tells their lines from its own.
var Embedded = []string{"etcd", "kube-apiserver", "kube-controller-manager", "kube-proxy", "kube-scheduler", "kubelet"}

// Components implements driver.Diagnoser.
func (d *Driver) Components(ctx context.Context, name string) (components []plan.Component, _ error) {
	n, s, err := d.proved(ctx, name)
	if err != nil {
		return nil, err
	}
	reset, err := n.host.Status(ctx, resetUnit, "", "")
	if err != nil {
		return nil, err
	}
	if reset.State == "activating" || reset.State == "failed" {
		components = append(components, plan.Component{Node: name, Name: resetService, State: reset.State})
	}
	c := plan.Component{Node: name, Name: Service, State: s.state(), Healthy: s.installed && s.problem() == ""}
	if crashes(s.status) {
		c.Healthy = false
		if lines, err := n.journal(ctx, string(s.unit), linesOfAStart); err == nil {
			c.State += culprit(untilLastExit(lines))
		}
	}
	return append(components, c), nil
}

// proved surveys a host, unless it is another machine than the spec's.
func (d *Driver) proved(ctx context.Context, name string) (*node, *survey, error) {
	n, err := d.namedNode(name)
	if err != nil {
		return nil, nil, err
	}
	s, err := n.read(ctx)
	switch o := identify(n, s, err); o.presence {
	case driver.Stranger:
		return nil, nil, fmt.Errorf("the machine at %s is not %s: %s", n.Address, name, o.problem)
	case driver.Unreachable:
		return nil, nil, fmt.Errorf("%s cannot be asked: %s", name, o.problem)
	default:
		return n, s, nil
	}
}

// crashes reports whether a unit is down, or starting again, because its process has ended by itself.
// K3s tells systemd that it is up before all of it runs, so one that keeps exiting is active for moments.
func crashes(status host.Status) bool {
	briefly := status.Restarts > 1 && 0 < status.Age && status.Age < steadyAfter
	return briefly || status.State == "failed" || status.State == "activating" && (!status.Busy || status.Restarts > 0)
}

func (s *survey) state() string {
	status, problem := s.status, s.problem()
	switch {
	case !s.installed:
		return "not installed"
	case problem == "" && !crashes(status):
		return "running"
	case problem != problemOf(s.unit, s.config.server, status):
		// The host's files tell the cause.
		return problem
	case status.State == "active" && !status.Busy && !crashes(status):
		return "running, but " + problem
	case !crashes(status):
		return status.State
	}
	state := "exits and is started again"
	if status.State == "failed" {
		state = "failed"
	}
	return state + driver.Restarts(status.Restarts, status.ExitCode)
}

var embeddedExit = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`level=(?:fatal|error) .*?[" ]` +
		`(kubelet|kube-proxy|apiserver|scheduler|(?:cloud-)?controller-manager) (?:exited|panic)`)
})

// culprit names the component that took K3s down with it, if the log of a start tells.
func culprit(lines []string) string {
	for _, line := range slices.Backward(lines) {
		if found := embeddedExit().FindStringSubmatch(line); found != nil {
			return ": its " + strings.Replace(found[1], "apiserver", "API server", 1) + " exits"
		}
		if strings.HasPrefix(line, "Starting ") && strings.HasSuffix(line, "...") {
			// This is systemd's line, and what is before it belongs to another start.
			break
		}
	}
	return ""
}

// untilLastExit leaves out what a further start has logged, which would hide why the last one failed.
func untilLastExit(lines []string) []string {
	for i, line := range slices.Backward(lines) {
		if strings.Contains(line, ".service: Main process exited") {
			return lines[:i+1]
		}
	}
	return lines
}

// Log implements driver.Diagnoser.
func (d *Driver) Log(ctx context.Context, node, name string, options driver.LogOptions, line func(string)) error {
	known := append([]string{Service, resetService}, Embedded...)
	isUnit := func(unit k3sconf.Unit) bool { return name == string(unit) || name+".service" == string(unit) }
	if !slices.Contains(known, name) && !slices.ContainsFunc(k3sconf.Units, isUnit) {
		return &driver.UnknownComponentError{Node: node, Name: name, Known: known}
	}
	n, s, err := d.proved(ctx, node)
	if err != nil {
		return err
	}
	unit := string(s.unit)
	if name == resetService {
		unit = resetUnit
	}
	if options.Follow || options.Tail < 0 {
		return n.host.Journal(ctx, unit, options.Tail, options.Follow, &driver.LineWriter{Line: line})
	}
	var lines []string
	if unit != resetUnit && crashes(s.status) {
		lines, err = n.journal(ctx, unit, options.Tail+linesOfAStart)
		lines = untilLastExit(lines)
	} else {
		lines, err = n.journal(ctx, unit, options.Tail)
	}
	for _, text := range options.Last(lines) {
		line(text)
	}
	return err
}

func (n *node) journal(ctx context.Context, unit string, tail int) (lines []string, _ error) {
	ctx, cancel := context.WithTimeout(ctx, journalTimeout)
	defer cancel()
	keep := &driver.LineWriter{Line: func(line string) { lines = append(lines, line) }}
	err := n.host.Journal(ctx, unit, tail, false, keep)
	return lines, err
}

// logsCommand is for an error after which the report may have nothing to show, since the service seems well.
func (n *node) logsCommand(service string) string {
	return fmt.Sprintf(`"gitopsctl logs %s %s %s"`, n.cluster.Folder, n.Name, service)
}
