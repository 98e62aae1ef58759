package ciliumjob

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"maps"
	"strings"

	"sigs.k8s.io/yaml"

	"github.com/gitopsctl/gitopsctl/internal/kube"
)

// cli is one run of the cilium CLI.
type cli struct {
	kube  *kube.Client
	files map[string][]byte
	fault string
	log   strings.Builder
}

type values map[string]any

func (c *cli) say(format string, args ...any) { fmt.Fprintf(&c.log, format+"\n", args...) }

func (c *cli) run(ctx context.Context, command []string) error {
	if len(command) < 2 || command[0] != "cilium" || (command[1] != "install" && command[1] != "upgrade") {
		return fmt.Errorf("unknown command %q", command)
	}
	verb := command[1]
	flags := flag.NewFlagSet(verb, flag.ContinueOnError)
	flags.SetOutput(io.Discard)
	version, file := flags.String("version", "1.19.5", ""), flags.String("values", "", "")
	repository, reset := flags.String("repository", "https://helm.cilium.io", ""), new(false)
	if verb == "upgrade" {
		flags.BoolVar(reset, "reset-values", false, "")
	}
	if err := flags.Parse(command[2:]); err != nil {
		return err
	}
	if _, mounted := c.files[*file]; *file != "" && !mounted {
		return fmt.Errorf("open %s: no such file or directory", *file)
	}
	var given values
	if err := yaml.Unmarshal(c.files[*file], &given); err != nil {
		return err
	}
	c.say("Using Cilium version %s from %s", *version, *repository)
	if c.fault == FailEarly {
		return fmt.Errorf("unable to %s Cilium: %s is not a valid chart repository or cannot be reached",
			verb, *repository)
	}
	history, err := c.history(ctx)
	if err != nil {
		return err
	}
	next, err := successor(history, verb, given, *reset)
	if err == nil {
		next.Chart.Metadata.Version, next.Chart.Metadata.AppVersion = *version, *version
		err = c.release(ctx, history, next)
	}
	if err != nil {
		return fmt.Errorf("unable to %s Cilium: %w", verb, err)
	}
	return nil
}

// successor applies Helm's rules for the next revision, and the CLI's for its values.
func successor(history []*release, verb string, given values, reset bool) (*release, error) {
	if verb == "install" {
		if len(history) > 0 {
			return nil, errors.New("cannot reuse a name that is still in use")
		}
		injected := values{
			"operator": map[string]any{"replicas": 1}, "routingMode": "tunnel", "tunnelProtocol": "vxlan",
		}
		return newRelease(1, "pending-install", overlay(injected, given)), nil
	}
	if len(history) == 0 {
		return nil, errors.New(`"cilium" has no deployed releases`)
	}
	last := history[len(history)-1]
	if strings.HasPrefix(last.Info.Status, "pending") {
		return nil, errors.New("another operation (install/upgrade/rollback) is in progress")
	}
	if !reset {
		given = overlay(last.Config, given)
	}
	return newRelease(last.Version+1, "pending-upgrade", given), nil
}

func (c *cli) release(ctx context.Context, history []*release, next *release) error {
	// These two are found before a release is recorded.
	if _, isText := next.Config.at("operator", "replicas").(string); isText {
		return errors.New(
			"values don't meet the specifications of the schema(s): at '/operator/replicas': got string, want integer")
	}
	if err := c.checkGatewayClass(ctx, next.Config); err != nil {
		return err
	}
	if err := c.save(ctx, next); err != nil {
		return err
	}
	if c.fault == Crash {
		return errors.New("signal: killed")
	}
	failure := errors.New("the lab was told to fail this release")
	if c.fault != Fail {
		failure = c.applyChart(ctx, next)
	}
	if failure != nil {
		next.Info.Status, next.Info.Description = "failed", failure.Error()
		return errors.Join(failure, c.save(ctx, next))
	}
	for _, earlier := range history {
		if earlier.Info.Status == "deployed" {
			earlier.Info.Status = "superseded"
			failure = errors.Join(failure, c.save(ctx, earlier))
		}
	}
	next.Info.Status = "deployed"
	return errors.Join(failure, c.save(ctx, next))
}

func overlay(base, over values) values {
	merged := values{}
	maps.Copy(merged, base)
	for key, value := range over {
		if inner, isMap := value.(map[string]any); isMap {
			below, _ := merged[key].(map[string]any)
			value = map[string]any(overlay(below, inner))
		}
		merged[key] = value
	}
	return merged
}

func (v values) at(path ...string) any {
	if len(path) == 1 {
		return v[path[0]]
	}
	inner, _ := v[path[0]].(map[string]any)
	return values(inner).at(path[1:]...)
}
