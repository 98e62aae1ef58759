package talos

import (
	"context"
	"fmt"
	"path"
	"regexp"
)

var (
	deprecatedInUse = regexp.MustCompile(`(?m)^apiserver_requested_deprecated_apis\{(.*)\} 1$`)
	metricLabel     = regexp.MustCompile(`(\w+)="([^"]*)"`)
)

// warnOfRemovedAPIs names what clients have asked one API server for since it started.
func (p *planner) warnOfRemovedAPIs(ctx context.Context) {
	if p.view.Kube == nil || p.view.Kube.Typed.Discovery().RESTClient() == nil {
		return
	}
	wanted := p.kubernetes.wanted
	metrics, err := p.view.Kube.Typed.Discovery().RESTClient().Get().AbsPath("/metrics").DoRaw(ctx)
	if err != nil {
		p.Warn("APIs that Kubernetes %s removes could not be checked: %v", wanted.MinorString(), err)
		return
	}
	for _, api := range removedAPIs(metrics, fmt.Sprintf("%d.%d", wanted.Major, wanted.Minor)) {
		p.Warn("%s is still in use, and Kubernetes %s removes it", api, wanted.MinorString())
	}
}

func removedAPIs(metrics []byte, release string) (apis []string) {
	for _, line := range deprecatedInUse.FindAllSubmatch(metrics, -1) {
		labels := map[string]string{}
		for _, label := range metricLabel.FindAllSubmatch(line[1], -1) {
			labels[string(label[1])] = string(label[2])
		}
		if labels["removed_release"] == release {
			apis = append(apis, path.Join(labels["group"], labels["version"])+" "+labels["resource"])
		}
	}
	return apis
}
