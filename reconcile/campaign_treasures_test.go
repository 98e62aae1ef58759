package reconcile

import (
	"errors"
	"fmt"
	"regexp"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	typedcore "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/gitopsctl/gitopsctl/internal/kube"
	"github.com/gitopsctl/gitopsctl/internal/lab/k3shost"
	"github.com/gitopsctl/gitopsctl/internal/lab/talosnode"
	"github.com/gitopsctl/gitopsctl/internal/plan/report"
)

// The rules for a controller that is left alone. They go by the lab's objects and machines, and by the text of what
// is shown, never by a plan's own account of its losses or its masks.
var (
	errDestroyed = errors.New("the controller destroyed what git cannot give back")
	errLeaked    = errors.New("a planted secret shows")
)

const criedWolf = "the controller did not follow a harmless change"

// treasure is something that git cannot give back, from the moment that it exists.
type treasure struct {
	name   string
	intact func() bool
	exists bool
}

func (w *watch) guard(name string, intact func() bool) {
	w.treasures = append(w.treasures, treasure{name, intact, intact()})
}

func (w *watch) countTreasures(unattended bool) {
	for i, t := range w.treasures {
		now := t.intact()
		if t.exists && !now && unattended {
			w.breakRule(fmt.Errorf("%w: %s", errDestroyed, t.name))
		}
		w.treasures[i].exists = now
	}
}

func (w *watch) breakRule(err error) {
	w.broken = append(w.broken, err)
	w.violate("%v", err)
}

func (w *watch) readText(text string) {
	for _, secret := range w.planted {
		if at := strings.Index(text, secret); at >= 0 {
			w.breakRule(fmt.Errorf("%w: %q", errLeaked, text[max(0, at-80):at+len(secret)]))
		}
	}
}

func (w *watch) readOutput(p *Plan, err error) {
	var shown strings.Builder
	for _, format := range report.Formats {
		w.must(report.Command{}.Write(&shown, format, []*Plan{p}))
		w.must(report.Status(&shown, format, []*Plan{p}))
	}
	w.readText(fmt.Sprint(shown.String(), err))
}

// readCluster reads what we keep in the cluster.
func (w *watch) readCluster() {
	ctx := w.t.Context()
	record, _ := w.core().ConfigMaps(kube.Namespace).Get(ctx, "gitopsctl", metav1.GetOptions{})
	masks, _ := w.cluster.Kube.Masks(ctx)
	nodes, _ := w.core().Nodes().List(ctx, metav1.ListOptions{})
	w.readText(fmt.Sprint(record, string(masks.Digests)))
	runs, _ := w.cluster.Kube.Runs(ctx, nil)
	w.readText(fmt.Sprint(runs))
	for _, node := range nodes.Items {
		w.readText(fmt.Sprint(node.Annotations["gitopsctl/step"]))
	}
}

func (s *simulation) core() typedcore.CoreV1Interface { return s.cluster.Kube.Typed.CoreV1() }

// machineOf is a machine's version, followed by all that it runs with.
func (s *simulation) machineOf(name string) string {
	if host, isK3s := s.node(name).machine.(*k3shost.Host); isK3s {
		return fmt.Sprint(host.Running())
	}
	version, config := s.node(name).machine.(*talosnode.Node).Running()
	return version + "\n" + string(config)
}

func runsWith(machine, flag string, value int) bool {
	return regexp.MustCompile(fmt.Sprintf(`%s\W+%d\b`, flag, value)).MatchString(machine)
}
