package artifacts

import (
	"cmp"

	"github.com/gitopsctl/gitopsctl/internal/addons/cilium"
)

// ciliumImages are the chart's images, by the value that describes each.
var ciliumImages = []struct {
	key, name string
	// toggle is the value that turns the component on or off, and on its default.
	toggle string
	on     bool
	// ownTag is true when only the chart knows the tag.
	ownTag bool
}{
	{key: "image", name: "cilium", toggle: "agent", on: true},
	{key: "operator.image", name: "operator", toggle: "operator.enabled", on: true},
	{key: "envoy.image", name: "cilium-envoy", toggle: "envoy.enabled", on: true, ownTag: true},
	{key: "hubble.relay.image", name: "hubble-relay", toggle: "hubble.relay.enabled"},
	{key: "hubble.ui.frontend.image", name: "hubble-ui", toggle: "hubble.ui.enabled", ownTag: true},
	{key: "hubble.ui.backend.image", name: "hubble-ui-backend", toggle: "hubble.ui.enabled", ownTag: true},
	{key: "clustermesh.apiserver.image", name: "clustermesh-apiserver", toggle: "clustermesh.useAPIServer"},
}

func (l *lister) cilium() error {
	if l.cluster.Cilium == nil {
		return nil
	}
	values, err := cilium.ValuesOf(l.cluster)
	if err != nil {
		return err
	}
	chart := l.cluster.Cilium.Version
	l.image(cilium.CLIImage(l.cluster))
	l.file(cilium.Repository+"/index.yaml", "")
	l.file(cilium.Repository+"/cilium-"+chart+".tgz", "")
	for _, image := range ciliumImages {
		if toggle := values.Text(image.toggle); toggle == "false" || (toggle == "" && !image.on) {
			continue
		}
		repository := cmp.Or(values.Text(image.key+".repository"), "quay.io/cilium/"+image.name)
		if image.key == "operator.image" {
			repository += "-" + operatorFlavour(values)
		}
		override, tag := values.Text(image.key+".override"), values.Text(image.key+".tag")
		if override == "" && tag == "" && image.ownTag {
			l.unknown("the tag of %s: see %s.tag in the values of the Cilium chart %s", repository, image.key, chart)
		} else {
			l.image(cmp.Or(override, repository+":"+cmp.Or(tag, "v"+chart)))
		}
	}
	l.unknown("the images of Cilium's other optional parts, such as certgen and SPIRE, if the values turn them on")
	return nil
}

func operatorFlavour(values cilium.Values) string {
	for _, cloud := range [][2]string{{"eni", "aws"}, {"azure", "azure"}, {"alibabacloud", "alibabacloud"}} {
		if values.Text(cloud[0]+".enabled") == "true" {
			return cloud[1]
		}
	}
	return "generic"
}
