package reconcile

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/driver"
	"github.com/gitopsctl/gitopsctl/internal/k3s"
	"github.com/gitopsctl/gitopsctl/internal/kube"
	"github.com/gitopsctl/gitopsctl/internal/parallel"
	"github.com/gitopsctl/gitopsctl/internal/plan/redact"
)

const (
	// masksTimeout is short, since logs are wanted most while the API is down.
	masksTimeout = 3 * time.Second
	// linesBeforeTail are read and not shown, so that a mask sees the start of a secret that spans many lines.
	linesBeforeTail = 100
)

// LogRequest says which logs of a node are wanted, and who takes them. No two of its functions run at once, and each
// may be nil.
type LogRequest struct {
	Node string
	// Service is a service or a static pod. If it is empty, each one that is not healthy is read.
	Service string
	// Tail is how many of each log's last lines, or all of them if it is negative.
	Tail int
	// Follow goes on with new lines until the context ends, which is then no error.
	Follow bool
	// History tells the secrets of earlier commits where the cluster cannot. It may be nil.
	History History

	// Found is given every component, healthy or not, before any line. It is called only without a Service.
	Found func([]Component)
	// Line is given each masked line, oldest first. It may hold control characters.
	Line func(service, text string)
	Warn func(message string)
}

// Logs reads the logs of a node. It needs no Kubernetes API.
func (r *Reconciler) Logs(ctx context.Context, request LogRequest) error {
	err := parallel.Try(func() error { return r.logs(ctx, request) })
	if request.Follow && ctx.Err() != nil {
		return nil
	}
	return r.redactor.Error(err)
}

func (r *Reconciler) logs(ctx context.Context, request LogRequest) error {
	var nodes []string
	for _, n := range r.cluster.Nodes {
		nodes = append(nodes, n.Name)
	}
	if !slices.Contains(nodes, request.Node) {
		return fmt.Errorf("no node %q\n  hint: the nodes are %s", request.Node, strings.Join(nodes, ", "))
	}
	if request.Line == nil {
		request.Line = func(string, string) {}
	}
	if request.Warn == nil {
		request.Warn = func(string) {}
	}
	if warning := r.recallForLogs(ctx, request.History); warning != "" && ctx.Err() == nil {
		request.Warn(warning)
	}
	if r.cluster.K3s != nil && slices.Contains(k3s.Embedded, request.Service) {
		request.Warn(fmt.Sprintf("%s runs inside %s, so this is the log of all of K3s", request.Service, k3s.Service))
	}
	services, err := r.servicesFor(ctx, request)
	if err != nil {
		return err
	}
	if request.Follow {
		return r.followAll(ctx, request, services)
	}
	for _, service := range services {
		// One log that cannot be read must not hide the others.
		if failure := r.readLog(ctx, request, service); failure != nil && err == nil {
			err = failure
		}
	}
	return err
}

func (r *Reconciler) servicesFor(ctx context.Context, request LogRequest) (services []string, _ error) {
	if request.Service != "" {
		return []string{request.Service}, nil
	}
	components, err := r.distribution.Components(ctx, request.Node)
	if err != nil {
		return nil, err
	}
	for i, c := range components {
		if !c.Healthy {
			services = append(services, c.Name)
		}
		components[i].State = r.redactor.Text(c.State)
	}
	if request.Found != nil {
		request.Found(components)
	}
	return services, nil
}

func (r *Reconciler) readLog(ctx context.Context, request LogRequest, service string) error {
	mask, wanted := r.redactor.LogStream(), driver.LogOptions{Tail: request.Tail}
	if request.Tail < 0 {
		return r.distribution.Log(ctx, request.Node, service, wanted, func(line string) {
			request.Line(service, mask(line))
		})
	}
	var lines []string
	more := driver.LogOptions{Tail: min(request.Tail, 1<<30) + linesBeforeTail}
	err := r.distribution.Log(ctx, request.Node, service, more, func(line string) { lines = append(lines, mask(line)) })
	for _, line := range wanted.Last(lines) {
		request.Line(service, line)
	}
	return err
}

// followAll ends as soon as one of the logs does.
func (r *Reconciler) followAll(ctx context.Context, request LogRequest, services []string) error {
	if len(services) == 0 {
		return nil
	}
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	var turn sync.Mutex
	var readers parallel.Group
	for _, service := range services {
		readers.Go(func() {
			defer stop(fmt.Errorf("the log of %s has ended", service))
			mask, options := r.redactor.LogStream(), driver.LogOptions{Tail: request.Tail, Follow: true}
			err := r.distribution.Log(ctx, request.Node, service, options, func(line string) {
				turn.Lock()
				defer turn.Unlock()
				request.Line(service, mask(line))
			})
			if err != nil {
				stop(err)
			}
		})
	}
	readers.Wait()
	return context.Cause(ctx)
}

// recallForLogs teaches the redactor the secrets that have left the spec, which a log still holds. Where the cluster
// cannot tell them, git's last commits stand in, and it returns a warning.
func (r *Reconciler) recallForLogs(ctx context.Context, history History) (warning string) {
	ctx, cancel := context.WithTimeout(ctx, masksTimeout)
	defer cancel()
	var masks kube.Masks
	client, err := r.distribution.Kubernetes(ctx)
	if err == nil {
		masks, err = client.Masks(ctx)
	}
	past := redact.Past{Key: masks.Key, Digests: masks.Digests}
	if err != nil || len(masks.Key) == 0 || masks.Incomplete {
		past.Values = r.secretsOfLastCommits(history)
	}
	if r.redactor.Recall(past); err == nil {
		return ""
	}
	known := fmt.Sprintf("if one of the last %d commits has it, or ", mostCommitsRead)
	if history == nil {
		known = ""
	}
	return "the Kubernetes API does not tell the cluster's former secrets, so one is masked only " + known +
		"if it looks like a secret"
}

func (r *Reconciler) secretsOfLastCommits(history History) (values []string) {
	if history == nil {
		return nil
	}
	commit, _ := history.Head()
	var newer string
	var files []string
	for range mostCommitsRead {
		if newer == "" || !sameSpec(history, commit, newer, files) {
			if spec := specAt(history, commit, r.cluster.Folder, clusters.Options{}); spec != nil {
				values, newer, files = append(values, spec.Sensitive...), commit, spec.Files
			}
		}
		parents := history.Parents(commit)
		if len(parents) == 0 {
			break
		}
		commit = parents[0]
	}
	return values
}
