package machineconfig

import (
	"fmt"
	"strings"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/talos/talosdoc"
	"github.com/gitopsctl/gitopsctl/internal/talos/talosdoc/newkinds"
	"github.com/gitopsctl/gitopsctl/internal/version"
)

// checkImages finds the images of Kubernetes that a node of Talos 1.14 refuses for their tags.
func (t *talosCluster) checkImages(node *clusters.Node, d *draft) (findings []finding) {
	oldest, newest, known := version.KubernetesRange(t.version)
	if !known || t.version.Minor < newkinds.Since {
		return nil
	}
	setting := func(path talosdoc.Path) any {
		_, keys := path.Split()
		return talosdoc.Field(d.known.RawV1Alpha1(), keys...)
	}
	for _, component := range talosdoc.Components {
		image, _ := setting(component.Image).(string)
		disabled, _ := setting(component.Disabled).(*bool)
		if image == "" || disabled != nil && *disabled ||
			component.Name != talosdoc.Kubelet && node.Role != clusters.ControlPlane ||
			component.Name == talosdoc.Proxy && !d.written.Has(talosdoc.ProxyKind) {
			continue
		}
		f := finding{path: string(component.Image), hint: "Talos reads the version of Kubernetes from the tag"}
		switch tag, tagged := kubernetesIn(image); {
		case !tagged:
			f.message = f.path + " has no tag such as :" + t.spec.Kubernetes.Version
		case !version.TalosRuns(t.version, tag):
			f.message = fmt.Sprintf("%s is not of Kubernetes v1.%d to v1.%d, which Talos v1.%d runs",
				f.path, oldest.Minor, newest.Minor, t.version.Minor)
		default:
			continue
		}
		findings = append(findings, f)
	}
	return findings
}

func kubernetesIn(image string) (_ version.Version, tagged bool) {
	start := strings.LastIndex(image, ":v")
	tag, _, _ := strings.Cut(image[start+1:], "@")
	parsed, err := version.Parse(tag)
	return parsed, start >= 0 && err == nil
}
