package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/k3s"
	"github.com/gitopsctl/gitopsctl/internal/plan/report"
	"github.com/gitopsctl/gitopsctl/internal/talos"
	"github.com/gitopsctl/gitopsctl/reconcile"
)

// inJob is true where nothing tells who can read the output.
func inJob() bool { return os.Getenv("CI") != "" }

var errLogsInJob = errors.New("a log can hold secrets, and the variable CI says that this is a job's output\n" +
	"  hint: run it at a terminal or, if no stranger can read this job, with CI set to nothing")

func newLogsCommand(a *app) *cobra.Command {
	var request reconcile.LogRequest
	var format string
	formats := []string{"text", "json"}
	command := &cobra.Command{
		Use:   "logs CLUSTER NODE [SERVICE]",
		Short: "Show the masked log of a node's service, or of whatever is unwell there",
		Example: "  gitopsctl logs prod cp1\n" +
			"  gitopsctl logs prod cp1 kube-apiserver --follow",
		Args:              cobra.RangeArgs(2, 3),
		ValidArgsFunction: a.completeLogs,
		RunE: func(command *cobra.Command, args []string) error {
			if !slices.Contains(formats, format) {
				return fmt.Errorf("no format %q for logs\n  hint: the formats are text and json", format)
			}
			if inJob() {
				return errLogsInJob
			}
			cluster, err := a.loadOne(args[0])
			if err != nil {
				return err
			}
			if request.Node = args[1]; len(args) > 2 {
				request.Service = args[2]
			}
			request.History = a.fromCheckout(reconcile.Request{}, cluster).History
			request.Warn = func(message string) { _, _ = fmt.Fprintln(a.stderr, "warning: "+report.Plain(message)) }
			printer := &logPrinter{to: a.stdout, cluster: cluster.Folder, node: request.Node, follows: request.Follow}
			if request.Found, request.Line = printer.found, printer.line; format == "json" {
				request.Found, request.Line = printer.foundAsJSON, printer.lineAsJSON
			}
			err = use(cluster, func(r *reconcile.Reconciler) error { return r.Logs(command.Context(), request) })
			printer.headUpTo(len(printer.unheaded))
			if _, bug := errors.AsType[*reconcile.Panic](err); err != nil && !bug {
				// It may hold names that the node has given.
				err = errors.New(report.Plain(err.Error()))
			}
			return errors.Join(inCluster(cluster, err), printer.err)
		},
	}
	command.Flags().BoolVarP(&request.Follow, "follow", "f", false, "go on with new lines, until Ctrl-C")
	command.Flags().IntVar(&request.Tail, "tail", 50, "show the last `N` lines of each log, or all for -1")
	command.Flags().StringVar(&format, "format", "text", "text, or json for one object on each line")
	_ = command.RegisterFlagCompletionFunc("format",
		cobra.FixedCompletions(formats, cobra.ShellCompDirectiveNoFileComp))
	return command
}

// completeLogs asks no node, and so offers only the services that every node has.
func (a *app) completeLogs(command *cobra.Command, args []string, prefix string) ([]string, cobra.ShellCompDirective) {
	if len(args) == 0 {
		return a.completeClusters(command, args, prefix)
	}
	var names []string
	tree, err := a.tree()
	var cluster *clusters.Cluster
	if err == nil {
		cluster, _ = clusters.Load(tree, args[0], clusters.Options{Offline: true})
	}
	switch {
	case cluster == nil || len(args) > 2:
	case len(args) == 1:
		for _, n := range cluster.Nodes {
			names = append(names, n.Name)
		}
	case cluster.K3s != nil:
		names = []string{k3s.Service}
	default:
		names = talos.UsualServices(!slices.ContainsFunc(cluster.Nodes, func(n clusters.Node) bool {
			return n.Name == args[1] && n.Role == clusters.Worker
		}))
	}
	return slices.DeleteFunc(names, func(name string) bool { return !strings.HasPrefix(name, prefix) }),
		cobra.ShellCompDirectiveNoFileComp
}

// logPrinter writes logs, and keeps the first error in that.
type logPrinter struct {
	to            io.Writer
	cluster, node string
	follows       bool
	// unheaded are the unwell components whose heading is still to come.
	unheaded []reconcile.Component
	// mixed is true where the lines of several logs come in any order, so that each needs its name.
	mixed, begun bool
	err          error
}

func (p *logPrinter) print(line string) {
	if p.begun = true; p.err == nil {
		_, p.err = fmt.Fprintln(p.to, report.Plain(line))
	}
}

func (p *logPrinter) found(components []reconcile.Component) {
	var names []string
	for _, c := range components {
		if names = append(names, c.Name); !c.Healthy {
			p.unheaded = append(p.unheaded, c)
		}
	}
	if len(p.unheaded) == 0 {
		p.print(fmt.Sprintf("No service on %s is unwell. It runs %s.", p.node, strings.Join(names, ", ")))
		p.print(fmt.Sprintf("To see the log of one, run: gitopsctl logs %s %s SERVICE", p.cluster, p.node))
	}
	if p.follows {
		p.mixed = len(p.unheaded) > 1
		p.headUpTo(len(p.unheaded))
	}
}

// headUpTo prints so many headings. A component that has logged nothing gets its heading too.
func (p *logPrinter) headUpTo(count int) {
	for _, c := range p.unheaded[:count] {
		if p.begun && !p.mixed {
			p.print("")
		}
		p.print(fmt.Sprintf("== %s on %s: %s", c.Name, p.node, c.State))
	}
	p.unheaded = p.unheaded[count:]
}

func (p *logPrinter) line(service, text string) {
	p.headUpTo(1 + slices.IndexFunc(p.unheaded, func(c reconcile.Component) bool { return c.Name == service }))
	if p.mixed {
		text = service + ": " + text
	}
	p.print(text)
}

// logEntry is a line of JSON: either a service's state, or a line of its log.
type logEntry struct {
	Node    string  `json:"node"`
	Service string  `json:"service"`
	State   string  `json:"state,omitempty"`
	Healthy *bool   `json:"healthy,omitempty"`
	Line    *string `json:"line,omitempty"`
}

func (p *logPrinter) encode(entry logEntry) {
	if entry.Node = p.node; p.err == nil {
		p.err = json.NewEncoder(p.to).Encode(entry)
	}
}

// JSON escapes only some of the characters that a terminal acts on, so its texts are made plain too.
func (p *logPrinter) foundAsJSON(components []reconcile.Component) {
	for _, c := range components {
		p.encode(logEntry{Service: report.Plain(c.Name), State: report.Plain(c.State), Healthy: &c.Healthy})
	}
}

func (p *logPrinter) lineAsJSON(service, text string) {
	p.encode(logEntry{Service: report.Plain(service), Line: new(report.Plain(text))})
}
