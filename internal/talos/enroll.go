package talos

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/cosi-project/runtime/pkg/safe"
	machineapi "github.com/siderolabs/talos/pkg/machinery/api/machine"
	"github.com/siderolabs/talos/pkg/machinery/client"
	"github.com/siderolabs/talos/pkg/machinery/resources/network"
	"github.com/siderolabs/talos/pkg/machinery/resources/runtime"
	"google.golang.org/grpc/codes"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/driver"
	"github.com/gitopsctl/gitopsctl/internal/parallel"
	"github.com/gitopsctl/gitopsctl/internal/plan"
	"github.com/gitopsctl/gitopsctl/internal/talos/talosdoc"
)

// enrollments plans the blank nodes' first configs and, for a new cluster, its bootstrap.
func (p *planner) enrollments(ctx context.Context) {
	founding := p.planBootstrap(ctx)
	blank := slices.DeleteFunc(slices.Clone(p.readings), func(r *reading) bool {
		return r.State != clusters.Present || r.state.Presence != driver.Blank
	})
	examine := func(r *reading) (found examined) {
		switch {
		case !p.view.Offline:
			found = r.examine(ctx)
		case !founding:
			// A cluster that is new to the fleet may be one that runs already, and enrolls nothing.
			found.blockers = r.untrusted("is new")
		}
		return found
	}
	for i, found := range parallel.Read(blank, examine) {
		r := blank[i]
		task := p.enrollmentOf(r, found, p.installed(r, found.installation, founding))
		switch {
		case founding && r.controlPlane():
			task.Phase = driver.Create
		case founding:
			// A worker needs a control plane to sign its certificate, and may know only the VIP.
			task.Phase, task.Rank = driver.Create, bootstrapRank+1
		case p.kubernetes.moving:
			task.Phase = driver.JoinLate
		}
		if _, wasMember := p.member(r.Name); wasMember {
			p.removeTraces(r)
		} else if p.view.Nodes[r.kubeName()] != nil {
			p.checkNotRunningElsewhere(r)
			task.NeedsPerson = r.Name + " was part of the cluster, and has been wiped"
		}
		p.Add(task)
	}
}

// examined is what a plan finds on a blank machine.
type examined struct {
	blockers []plan.Blocker
	installation
}

func (n *node) examine(ctx context.Context) (found examined) {
	if found.blockers = n.inspect(ctx); !slices.ContainsFunc(found.blockers, isFinal) {
		found.installation = n.foreseeInstallation(ctx)
	}
	return found
}

// enrollmentOf returns a blank node's task, and adds what stands in its way.
func (p *planner) enrollmentOf(r *reading, found examined, installed map[string]string) driver.Task {
	for _, blocker := range found.blockers {
		p.addBlocker(r, blocker)
	}
	if r.Enroll != nil && r.Enroll.Fingerprint == "" {
		p.Warn("%s is enrolled without verification: whoever answers at %s gets its secrets", r.Name, r.address())
	}
	task := r.enrollment(installed)
	found.describe(&task, p.redactor)
	task.Losses = append(task.Losses, r.takenDisks(nil, r.wanted.documents)...)
	return task
}

// installerEntry is what the record is to hold of the Talos that a blank node gets, or "".
func (n *node) installerEntry(foreseen installation) string {
	wanted := n.wantedRelease(release{})
	if wanted.origin = originOf(n.installer()); wanted.origin == "" || foreseen.keepsTalos {
		return ""
	}
	return wanted.entry()
}

func isFinal(blocker plan.Blocker) bool { return blocker.Final }

// installed returns what an enrollment has to change in the record. A new cluster has none before its bootstrap.
func (p *planner) installed(r *reading, foreseen installation, founding bool) map[string]string {
	switch entry := r.installerEntry(foreseen); {
	case entry == p.view.Record.Installers[r.Name]:
	case founding:
		p.foundersInstall[r.Name] = entry
	default:
		return map[string]string{r.Name: entry}
	}
	return nil
}

func (r *reading) enrollment(installed map[string]string) driver.Task {
	summary := "install " + r.wantedRelease(release{}).String()
	if disk := r.wanted.text("machine.install.disk"); disk != "" {
		summary += " on " + r.driver.redactor.Text(disk)
	}
	task := driver.NodeTask(plan.Enroll, r.Name)
	task.Summary, task.Reboot, task.After = summary, true, condition{r.wanted, r.wantedRelease(release{})}.digest()
	task.Check = func(ctx context.Context, _ driver.Run) error {
		blockers := r.inspect(ctx)
		if i := slices.IndexFunc(blockers, isFinal); i >= 0 {
			return errors.New(blockers[i].Message)
		}
		return nil
	}
	task.Prepare = func(ctx context.Context, run driver.Run) error {
		if err := r.registerSchematic(ctx); err != nil {
			run.Say("going on, in case a mirror has the installer: " + err.Error())
		}
		return nil
	}
	task.Run, task.Done = r.enroll, r.enrolled
	task.Complete = func(ctx context.Context, run driver.Run) error {
		r.tellOfOtherTalos(ctx, run)
		return remember(installed)(ctx, run)
	}
	return task
}

var errOtherKey = errors.New("it does not show the key that enroll.fingerprint pins")

// inMaintenance runs calls on a node without a config, trusting it only as the spec says.
func (n *node) inMaintenance(ctx context.Context, do func(context.Context, *client.Client) error) error {
	trust, err := enrollTLS(n.Enroll)
	if err != nil {
		return err
	}
	// gRPC reports a refused key as it does any other failed connection.
	var otherKey atomic.Bool
	if verify := trust.VerifyConnection; verify != nil {
		trust.VerifyConnection = func(state tls.ConnectionState) error {
			err := verify(state)
			otherKey.Store(err != nil)
			return err
		}
	}
	c, hangUp, err := n.driver.network.Dial(n.address(), trust)
	if err != nil {
		return err
	}
	defer hangUp()
	reading, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	machine, err := safe.StateGetByID[*runtime.MachineStatus](reading, c.COSI, runtime.MachineStatusID)
	switch err = failed("read the machine's status", err); {
	case otherKey.Load():
		return errOtherKey
	case err != nil:
		return errors.New(err.Error())
	case machine.TypedSpec().Stage != runtime.MachineStageMaintenance:
		return errors.New("it is no longer in maintenance mode")
	}
	ctx, cancel = context.WithTimeout(ctx, writeTimeout)
	defer cancel()
	return do(ctx, c)
}

// untrusted returns the blocker for a blank node that the spec says nothing about.
func (n *node) untrusted(condition string) []plan.Blocker {
	if n.Enroll != nil {
		return nil
	}
	return []plan.Blocker{{
		Name: "enroll", Final: true,
		Message: fmt.Sprintf("%s %s, and the spec does not say how to trust it", n.Name, condition),
		Hint:    "set enroll: {fingerprint: …} to " + lastFingerprint + ", or enroll: {insecure: true}",
	}}
}

// lastFingerprint says where to look. The console prints its sample command once, and that is soon out of date.
const lastFingerprint = `the one in the last "server certificate issued" line on its console`

// inspect returns all that keeps a blank node from taking its config, so that lifting one blocker hides no other.
func (n *node) inspect(ctx context.Context) (blockers []plan.Blocker) {
	if blockers = n.untrusted("is in maintenance mode"); blockers != nil {
		return blockers
	}
	err := n.inMaintenance(ctx, func(ctx context.Context, c *client.Client) error {
		for _, check := range []func(context.Context, *client.Client) (*plan.Blocker, error){
			n.tooOld, n.missingDisk, n.missingLink, n.otherPlatform,
		} {
			blocker, err := check(ctx, c)
			if err != nil {
				return err
			}
			if blocker != nil {
				blockers = append(blockers, *blocker)
			}
		}
		return nil
	})
	if err == nil {
		return blockers
	}
	hint := "see that the machine is up, in maintenance mode, and that its port 50000 can be reached from here"
	if errors.Is(err, errOtherKey) {
		hint = "a blank machine makes a new key at each boot, when its address, name or clock changes, and every " +
			"12 hours; set the fingerprint to " + lastFingerprint
	}
	return []plan.Blocker{{
		Name: "enroll", Final: true, Message: fmt.Sprintf("%s cannot be enrolled: %v", n.Name, err), Hint: hint,
	}}
}

// tooOld judges the Talos that the machine has booted, which has to read the config before it installs another.
func (n *node) tooOld(ctx context.Context, c *client.Client) (*plan.Blocker, error) {
	minor, runs := firstToTellInMaintenance-1, fmt.Sprintf("a Talos older than v1.%d", firstToTellInMaintenance)
	if booted, err := readVersion(ctx, c); err == nil {
		minor, runs = booted.Minor, "Talos "+booted.String()
	} else if !hasCode(err, codes.Unimplemented) {
		return nil, err
	}
	i := slices.IndexFunc(n.rendered.documents, func(d talosdoc.Document) bool { return refusedOn(minor, d) })
	if i < 0 {
		return nil, nil
	}
	return &plan.Blocker{
		Name: "enroll", Final: true,
		Message: fmt.Sprintf("%s has booted %s, which refuses its %s", n.Name, runs, n.rendered.documents[i].Kind),
		Hint:    "boot it from an image of Talos " + n.driver.cluster.VersionOf(n.Node),
	}, nil
}

// firstToTellInMaintenance is the first minor that gives its version before it has a config.
const firstToTellInMaintenance = 13

func (n *node) missingLink(ctx context.Context, c *client.Client) (*plan.Blocker, error) {
	links, err := safe.StateListAll[*network.LinkStatus](ctx, c.COSI)
	if err != nil {
		return nil, failed("list the links", err)
	}
	var names, physical []string
	for link := range links.All() {
		names = slices.AppendSeq(append(names, link.Metadata().ID()), network.AllLinkAliases(link))
		if link.TypedSpec().Physical() {
			physical = append(physical, link.Metadata().ID())
		}
	}
	missing := slices.DeleteFunc(n.rendered.hardwareLinks(), func(name string) bool {
		return slices.Contains(names, name)
	})
	if len(missing) == 0 {
		return nil, nil
	}
	return &plan.Blocker{
		Name: "link", Message: fmt.Sprintf("%s has no link %s", n.Name, strings.Join(missing, ", ")),
		Hint: "name one that it has: " + strings.Join(physical, ", "),
	}, nil
}

func (r *reading) enroll(ctx context.Context, run driver.Run) error {
	run.Say("installing")
	err := r.inMaintenance(ctx, func(ctx context.Context, c *client.Client) error {
		// Maintenance mode refuses the other modes before Talos 1.13.
		request := &machineapi.ApplyConfigurationRequest{Mode: machineapi.ApplyConfigurationRequest_AUTO}
		err := r.wanted.send(ctx, c, request)
		return failed("apply the config", err)
	})
	if unanswered(err) {
		return nil
	}
	return err
}

// enrolled awaits the installed system: a node answers with its config while it still installs.
func (r *reading) enrolled(ctx context.Context) (string, error) {
	now := r.observe(ctx)
	if now.state.Presence != driver.Configured {
		return fmt.Sprintf("%s to start with its config (%s)", r.Name, now.state.Health.Problem), nil
	}
	var kubelet *machineapi.ServiceInfo
	_ = r.read(ctx, func(ctx context.Context, c *client.Client) (err error) {
		kubelet, err = readService(ctx, c, "kubelet")
		return err
	})
	if kubelet == nil || now.stored.active.digest != r.wanted.digest {
		return r.Name + " to finish its installation", nil
	}
	return "", nil
}

func (n *node) tellOfOtherTalos(ctx context.Context, run driver.Run) {
	if now, err := n.now(ctx); err == nil && now.booted != n.wantedRelease(now.booted) {
		run.Say(fmt.Sprintf("its disk already held %s; the next apply upgrades it", now.booted))
	}
}
