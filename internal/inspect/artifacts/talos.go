package artifacts

import (
	"context"
	"errors"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/addons/gateway"
	"github.com/gitopsctl/gitopsctl/internal/download"
	"github.com/gitopsctl/gitopsctl/internal/talos/talosdoc"
	"github.com/gitopsctl/gitopsctl/internal/yaml/yamlnode"
	"github.com/gitopsctl/gitopsctl/machineconfig"
)

// talos reads the rendered configs, so that patches count.
func (l *lister) talos(ctx context.Context) error {
	rendered, err := machineconfig.Render(l.cluster)
	if err != nil {
		return err
	}
	// The bundle is listed under its own URL, and holds no image.
	seen := map[string]bool{gateway.NodeURL(l.cluster): true}
	var failures []error
	for i, node := range rendered.Nodes {
		if l.cluster.Nodes[i].State == clusters.Absent {
			continue
		}
		config, err := talosdoc.Parse(node.Files[0].Content)
		if err != nil {
			return err
		}
		failures = append(failures, l.talosConfig(ctx, config.Legacy(), seen))
	}
	for _, release := range l.cluster.Versions() {
		l.unknown("the images that Talos %s chooses itself (etcd, CoreDNS, pause, and Flannel if it is the CNI): "+
			`run "talosctl image k8s-bundle" of that release, or before v1.12 "talosctl image default"`,
			release)
	}
	return errors.Join(failures...)
}

// talosConfig lists what one config names. seen holds the URLs and the manifests that need no second look.
func (l *lister) talosConfig(ctx context.Context, config talosdoc.Config, seen map[string]bool) error {
	for _, image := range config.Holding(talosdoc.Image) {
		l.image(image.Value)
	}
	for _, node := range config.Holding(talosdoc.Pod) {
		var pod any
		if node.Decode(&pod) != nil {
			return errors.New("a rendered config has a static pod that is not readable")
		}
		l.containers(pod)
	}
	for _, list := range config.Holding(talosdoc.InlineManifests) {
		for _, manifest := range yamlnode.Items(list) {
			name, contents := yamlnode.Text(manifest, "name"), yamlnode.Text(manifest, "contents")
			if !seen[contents] && l.content(name, []byte(contents)) != nil {
				l.unknown("the images of the inline manifest %s, which is encrypted or not readable", name)
			}
			seen[contents] = true
		}
	}
	var failures []error
	for _, node := range config.Holding(talosdoc.ManifestURL) {
		if url := node.Value; !seen[url] {
			seen[url] = true
			failures = append(failures, l.remote(ctx, download.Display(url), url, ""))
		}
	}
	return errors.Join(failures...)
}
