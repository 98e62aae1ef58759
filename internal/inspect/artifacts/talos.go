package artifacts

import (
	"context"
	"errors"

	"go.yaml.in/yaml/v4"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/addons/gateway"
	"github.com/gitopsctl/gitopsctl/internal/download"
	"github.com/gitopsctl/gitopsctl/internal/talos/talosdoc"
	"github.com/gitopsctl/gitopsctl/internal/yaml/yamlnode"
	"github.com/gitopsctl/gitopsctl/machineconfig"
)

type component struct {
	Image    string `yaml:"image"`
	Disabled bool   `yaml:"disabled"`
}

// talosConfig is the part of the main document that names images and files.
type talosConfig struct {
	Machine struct {
		Install component `yaml:"install"`
		Kubelet component `yaml:"kubelet"`
		Pods    []any     `yaml:"pods"`
	} `yaml:"machine"`
	Cluster struct {
		APIServer         component `yaml:"apiServer"`
		ControllerManager component `yaml:"controllerManager"`
		Scheduler         component `yaml:"scheduler"`
		Proxy             component `yaml:"proxy"`
		Etcd              component `yaml:"etcd"`
		CoreDNS           component `yaml:"coreDNS"`
		Network           struct {
			CNI struct {
				URLs []string `yaml:"urls"`
			} `yaml:"cni"`
		} `yaml:"network"`
		CloudProvider struct {
			Manifests []string `yaml:"manifests"`
		} `yaml:"externalCloudProvider"`
		ExtraManifests  []string `yaml:"extraManifests"`
		InlineManifests []struct {
			Name     string `yaml:"name"`
			Contents string `yaml:"contents"`
		} `yaml:"inlineManifests"`
	} `yaml:"cluster"`
}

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
		config, err := mainDocument(node.Files[0].Content)
		if err != nil {
			return err
		}
		cluster := config.Cluster
		for _, part := range []component{config.Machine.Install, config.Machine.Kubelet, cluster.APIServer,
			cluster.ControllerManager, cluster.Scheduler, cluster.Proxy, cluster.Etcd, cluster.CoreDNS} {
			if !part.Disabled {
				l.image(part.Image)
			}
		}
		l.containers(config.Machine.Pods)
		for _, inline := range cluster.InlineManifests {
			if !seen[inline.Contents] && l.content(inline.Name, []byte(inline.Contents)) != nil {
				l.unknown("the images of the inline manifest %s, which is encrypted or not readable", inline.Name)
			}
			seen[inline.Contents] = true
		}
		for _, urls := range [][]string{cluster.Network.CNI.URLs, cluster.CloudProvider.Manifests, cluster.ExtraManifests} {
			for _, url := range urls {
				if !seen[url] {
					failures = append(failures, l.remote(ctx, download.Display(url), url, ""))
				}
				seen[url] = true
			}
		}
	}
	l.unknown(`the images that Talos %s chooses itself (etcd, CoreDNS, pause, and Flannel if it is the CNI): run "talosctl image k8s-bundle" of that release, or before v1.12 "talosctl image default"`,
		l.cluster.Talos.Version)
	return errors.Join(failures...)
}

func mainDocument(content []byte) (config talosConfig, err error) {
	documents, err := talosdoc.Parse(content)
	if err != nil {
		return config, err
	}
	var main *yaml.Node
	for _, document := range documents {
		if yamlnode.Lookup(document.Node, "machine") != nil {
			main = document.Node
		}
	}
	if main == nil || main.Decode(&config) != nil {
		return config, errors.New("a rendered config has no readable main document")
	}
	return config, nil
}
