package talos

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"

	machineapi "github.com/siderolabs/talos/pkg/machinery/api/machine"
	"github.com/siderolabs/talos/pkg/machinery/client"
	"google.golang.org/grpc/codes"

	"github.com/gitopsctl/gitopsctl/internal/plan"
	"github.com/gitopsctl/gitopsctl/internal/talos/talosdoc"
)

// essential are the services that a node cannot do without, each after those that it needs.
var essential = []string{
	"machined", "containerd", "udevd", "apid", "trustd", talosdoc.CRI, talosdoc.Etcd, talosdoc.Kubelet,
}

// UsualServices names what has a log on every control plane, or on every worker.
func UsualServices(controlPlane bool) []string {
	names := append(slices.Clone(essential), talosdoc.Controllers)
	if controlPlane {
		return append(names, talosdoc.APIServer, talosdoc.ControllerManager, talosdoc.Scheduler)
	}
	return slices.DeleteFunc(names, func(name string) bool { return name == talosdoc.Etcd || name == "trustd" })
}

// part is a component, and the way to its log.
type part struct {
	plan.Component
	// pod is the namespace and the name of a static pod, and empty for a service.
	pod string
	// container is the name of the pod's container that tells most, and start the ID of its start that does.
	container, start string
	// remark is what Talos or the kubelet says about it. It may quote anything, so it goes with the log.
	remark string
}

// Components implements driver.Diagnoser.
func (d *Driver) Components(ctx context.Context, name string) (components []plan.Component, _ error) {
	n := d.node(name)
	var parts []part
	err := n.ask(ctx, func(ctx context.Context, c *client.Client, nodename string) (err error) {
		if parts, err = n.readParts(ctx, c, nodename); err != nil {
			return err
		}
		controllers, ofConfig, err := readControllers(ctx, c)
		// Most controllers fail because something else is down. Those that read the config are why it is.
		if ofConfig {
			parts = slices.Insert(parts, 0, controllers)
		} else {
			parts = append(parts, controllers)
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	for _, p := range parts {
		p.Node = name
		components = append(components, p.Component)
	}
	return components, nil
}

// ask reads from a node that has just proved who it is, and has given its name. It needs no observation before it.
func (n *node) ask(ctx context.Context, do func(context.Context, *client.Client, string) error) error {
	try := func() error {
		n.chooseWay(ctx)
		return n.reread(ctx, func(ctx context.Context, c *client.Client) error {
			name, err := n.identify(ctx, c)
			if err != nil {
				return err
			}
			return do(ctx, c, name)
		})
	}
	n.mu.Lock()
	observed := n.seen != ""
	n.mu.Unlock()
	err := try()
	if unanswered(err) && !observed && n.PreviousAddress != "" && n.address() == n.Address {
		if n.moveTo(n.PreviousAddress); try() == nil {
			return nil
		}
		n.moveTo(n.Address)
	}
	if _, stranger := errors.AsType[*strangerError](err); stranger {
		return fmt.Errorf("the machine at %s is not %s: %w", n.address(), n.Name, err)
	}
	if hasCode(err, codes.Unavailable) {
		_, why := n.probe(ctx, n.address(), err)
		return fmt.Errorf("%s cannot be asked at %s: %s", n.Name, n.address(), why)
	}
	return err
}

// readParts returns the essential services, the static pods, and then the other services.
func (n *node) readParts(ctx context.Context, c *client.Client, nodename string) ([]part, error) {
	configs, err := n.readStored(ctx, c)
	if err != nil {
		return nil, err
	}
	reply, err := c.ServiceList(ctx)
	if err != nil {
		return nil, failed("list the services", err)
	}
	var services []part
	for _, message := range reply.GetMessages() {
		for _, service := range message.GetServices() {
			services = append(services, partOf(service))
		}
	}
	var parts []part
	for _, name := range essential {
		if i := slices.IndexFunc(services, called(name)); i >= 0 {
			parts, services = append(parts, services[i]), slices.Delete(services, i, i+1)
		} else if name == talosdoc.Kubelet || name == talosdoc.Etcd && n.controlPlane() {
			parts = append(parts, part{Component: plan.Component{Name: name, State: "not started"}})
		}
	}
	if !n.controlPlane() {
		// A worker's kubelet tells Talos nothing of its pods.
		return append(parts, services...), nil
	}
	pods, err := readPods(ctx, c, nodename, configs.active)
	for i, pod := range pods {
		if slices.ContainsFunc(slices.Concat(parts, services), called(pod.Name)) {
			pods[i].Name = pod.pod
		}
	}
	return slices.Concat(parts, pods, services), err
}

func called(name string) func(part) bool { return func(p part) bool { return p.Name == name } }

func lazily(pattern string) func() *regexp.Regexp {
	return sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(pattern) })
}

var (
	exitCode = lazily(`exit (?:code|status) (\d+)`)
	// The name is one of those that Talos keeps for itself, so it is no secret.
	refusedArgument = lazily(`extra arg \\?"([a-z-]+)\\?" is not allowed`)
)

// partOf says in our own words how a service is, since Talos's messages quote its log and its arguments.
func partOf(service *machineapi.ServiceInfo) part {
	var last, crash string
	for _, event := range service.GetEvents().GetEvents() {
		switch last = event.GetMsg(); {
		case event.GetState() == "Waiting" && strings.Contains(last, "going to restart"):
			crash = last
		case last == "Health check successful", strings.HasPrefix(last, "Waiting for "):
			crash = ""
		}
	}
	name, state, health := service.GetId(), service.GetState(), service.GetHealth()
	// Only some services have a health check.
	optional := !slices.Contains(essential, name)
	p := part{Component: plan.Component{Name: name, State: strings.ToLower(state)}}
	switch {
	case running(service) && (health.GetHealthy() || health.GetUnknown() && optional),
		optional && (state == "Finished" || state == "Skipped"):
		p.Healthy = true
	case crash != "" && (state == "Waiting" || running(service)):
		p.State = "exits and is started again"
		if code := exitCode().FindStringSubmatch(crash); code != nil {
			p.State += ", last exit code " + code[1]
		}
		if !strings.Contains(crash, "(last log ") {
			p.remark = crash
		}
	case running(service):
		p.State, p.remark = "running, but not healthy", cmp.Or(health.GetLastMessage(), last)
	case strings.HasPrefix(last, "Waiting for "):
		// These are Talos's own names for its conditions.
		p.State = "w" + last[1:]
	default:
		p.State, p.remark = p.State+because(last), last
	}
	return p
}

// because returns the reason in a node's words, if we know it, with a colon before it.
func because(words string) string {
	if refused := refusedArgument().FindStringSubmatch(words); refused != nil {
		return ": Talos does not allow the argument " + refused[1]
	}
	if strings.Contains(words, "failed to pull image") {
		return ": its image cannot be pulled"
	}
	return ""
}

var controllerLine = lazily(`^\S+ \w+ (controller (?:failed|starting)|reconcile (?:failed|succeeded)) ` +
	`\{[^{]*?"controller": "([\w.]+)"`)

// readsConfig are the beginnings of the names of the controllers that make the kubelet and the pods from the config.
var readsConfig = []string{
	"k8s.ControlPlane", "k8s.KubeletConfig", "k8s.KubeletSpec", "k8s.Render", "k8s.StaticPodConfig",
}

// readControllers finds the controllers whose last run has failed. Nothing but their log tells of that.
func readControllers(ctx context.Context, c *client.Client) (_ part, ofConfig bool, _ error) {
	// One that fails is tried again about once a minute.
	const lines = 2000
	var log []string
	err := streamLog(ctx, c, serviceLog(talosdoc.Controllers, lines), func(line string) { log = append(log, line) })
	if err != nil && !unanswered(err) {
		// The other components can still be told.
		return part{Component: plan.Component{Name: talosdoc.Controllers, State: "unknown: " + err.Error()}}, false, nil
	}
	p, ofConfig := controllersOf(log)
	return p, ofConfig, err
}

func controllersOf(log []string) (p part, ofConfig bool) {
	p.Component = plan.Component{Name: talosdoc.Controllers, State: "running", Healthy: true}
	seen := map[string]bool{}
	for _, line := range slices.Backward(log) {
		match := controllerLine().FindStringSubmatch(line)
		if match == nil || seen[match[2]] {
			continue
		}
		name := match[2]
		seen[name] = true
		ofConfig = slices.ContainsFunc(readsConfig, func(start string) bool { return strings.HasPrefix(name, start) })
		if !strings.HasSuffix(match[1], "failed") || !ofConfig && !p.Healthy {
			continue
		}
		if p.State, p.Healthy = name+" fails"+because(line), false; ofConfig {
			return p, true
		}
	}
	return p, false
}
