package machineconfig

import (
	"cmp"
	"encoding/json"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	schedulerv1 "k8s.io/kube-scheduler/config/v1"
	strictjson "sigs.k8s.io/json"

	"github.com/gitopsctl/gitopsctl/internal/version"
)

// passesUnknownKeys is the first Talos that hands the scheduler keys that it does not know. Older ones drop them.
var passesUnknownKeys = version.MustParse("v1.13.3")

// checkScheduler judges the scheduler's config file. The scheduler's own validation is not in a library.
func (t *talosCluster) checkScheduler(settings map[string]any) []finding {
	refuse := func(mistakes ...string) []finding {
		return refusals(schedulerProgram, "cluster.scheduler.config", "this config", mistakes...)
	}
	var file schedulerv1.KubeSchedulerConfiguration
	unreadable, unknown := readStrictly(settings, &file)
	if unreadable != nil {
		return refuse(unreadable...)
	}
	findings := refuse(schedulerMistakes(&file)...)
	for _, mistake := range unknown {
		f := refuse(mistake)[0]
		if t.version.Compare(passesUnknownKeys) < 0 {
			f.warning, f.message = true, "Talos leaves a key out of the scheduler's config: "+mistake
			f.hint = "remove it; from Talos " + passesUnknownKeys.String() + " it keeps the scheduler from starting"
		}
		findings = append(findings, f)
	}
	return findings
}

// readStrictly reads a free-form object as a program reads its file. It returns why that fails, or the unknown keys.
func readStrictly(settings map[string]any, file any) (unreadable, unknown []string) {
	text, err := json.Marshal(settings)
	if err != nil {
		return []string{"it has a value that JSON cannot hold"}, nil
	}
	strays, err := strictjson.UnmarshalStrict(text, file)
	if err != nil {
		// The parser of durations quotes pieces of a value.
		return []string{quotedValue.ReplaceAllString(err.Error(), "(hidden)")}, nil
	}
	for _, stray := range strays {
		unknown = append(unknown, stray.Error())
	}
	return nil, unknown
}

func schedulerMistakes(file *schedulerv1.KubeSchedulerConfiguration) (mistakes []string) {
	checkShare := func(percent *int32) {
		if percent != nil && (*percent < 0 || *percent > 100) {
			mistakes = append(mistakes, "percentageOfNodesToScore is not from 0 to 100")
		}
	}
	checkShare(file.PercentageOfNodesToScore)
	profiles := map[string]bool{}
	for _, profile := range file.Profiles {
		checkShare(profile.PercentageOfNodesToScore)
		name := *cmp.Or(profile.SchedulerName, new(corev1.DefaultSchedulerName))
		if profiles[name] {
			mistakes = append(mistakes, fmt.Sprintf("two profiles are named %q; patches do not merge them", name))
		} else if profile.SchedulerName == nil && len(file.Profiles) > 1 {
			mistakes = append(mistakes, "one of several profiles has no schedulerName")
		}
		profiles[name] = true
		plugins := map[string]bool{}
		for _, plugin := range profile.PluginConfig {
			if plugins[plugin.Name] {
				mistakes = append(mistakes, fmt.Sprintf("a profile configures %q twice", plugin.Name))
			}
			plugins[plugin.Name] = true
			for _, mistake := range pluginMistakes(plugin) {
				mistakes = append(mistakes, fmt.Sprintf("the args of %s: %s", plugin.Name, mistake))
			}
		}
	}
	return mistakes
}

func pluginMistakes(plugin schedulerv1.PluginConfig) (mistakes []string) {
	var spread schedulerv1.PodTopologySpreadArgs
	args, builtIn := map[string]any{
		"DefaultPreemption":               &schedulerv1.DefaultPreemptionArgs{},
		"InterPodAffinity":                &schedulerv1.InterPodAffinityArgs{},
		"NodeAffinity":                    &schedulerv1.NodeAffinityArgs{},
		"NodeResourcesBalancedAllocation": &schedulerv1.NodeResourcesBalancedAllocationArgs{},
		"NodeResourcesFit":                &schedulerv1.NodeResourcesFitArgs{},
		"PodTopologySpread":               &spread,
		"VolumeBinding":                   &schedulerv1.VolumeBindingArgs{},
	}[plugin.Name]
	if !builtIn || plugin.Args.Raw == nil {
		return nil
	}
	unknown, err := strictjson.UnmarshalStrict(plugin.Args.Raw, args)
	if err != nil {
		return []string{err.Error()}
	}
	for _, mistake := range unknown {
		mistakes = append(mistakes, mistake.Error())
	}
	if len(spread.DefaultConstraints) > 0 && spread.DefaultingType != schedulerv1.ListDefaulting {
		mistakes = append(mistakes, "defaultConstraints need defaultingType: List")
	}
	return mistakes
}
