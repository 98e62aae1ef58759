// Package artifacts lists what a cluster downloads, for a mirror in an air gap.
// It reads the download cache, and uses the network only when told to fetch.
package artifacts

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/addons/gateway"
	"github.com/gitopsctl/gitopsctl/internal/addons/kubevip"
	"github.com/gitopsctl/gitopsctl/internal/download"
	"github.com/gitopsctl/gitopsctl/internal/k3s/k3sconf"
	"github.com/gitopsctl/gitopsctl/internal/kube/objects"
	"github.com/gitopsctl/gitopsctl/internal/plan/redact"
)

// List is what one cluster needs. Names are the originals, before mirrors.
type List struct {
	Name   string   `json:"name"`
	Images []string `json:"images"`
	Files  []File   `json:"files"`
	// Unknown says what else is needed, and how to find it out.
	Unknown []string `json:"unknown"`
}

// File is a download. Its digest is known if the lock or the spec has it.
type File struct {
	URL    string `json:"url"`
	SHA256 string `json:"sha256,omitempty"`
}

type lister struct {
	List
	cluster   *clusters.Cluster
	downloads *download.Client
}

// Of lists a cluster's artifacts. Without fetch, it looks into a remote file only if that is in the cache.
func Of(ctx context.Context, c *clusters.Cluster, fetch bool) (List, error) {
	guard := func(string) bool { return fetch }
	l := &lister{
		List:    List{Name: c.Folder, Images: []string{}, Files: []File{}, Unknown: []string{}},
		cluster: c, downloads: download.New(c, "", guard),
	}
	distribution := l.talos
	if c.K3s != nil {
		distribution = l.k3s
	}
	if err := errors.Join(distribution(ctx), l.cilium(), l.manifests(ctx)); err != nil {
		return List{}, err
	}
	secrets := redact.New(c.Sensitive...)
	if slices.ContainsFunc(l.Images, secrets.Holds) {
		l.Images = slices.DeleteFunc(l.Images, secrets.Holds)
		l.unknown("images whose names are encrypted")
	}
	slices.Sort(l.Images)
	slices.SortFunc(l.Files, func(a, b File) int { return strings.Compare(a.URL, b.URL) })
	l.Images, l.Files = slices.Compact(l.Images), slices.Compact(l.Files)
	return l.List, nil
}

func (l *lister) image(names ...string) {
	for _, name := range names {
		if name != "" {
			l.Images = append(l.Images, name)
		}
	}
}

func (l *lister) file(url, digest string) {
	l.Files = append(l.Files, File{URL: redact.URLs(url), SHA256: cmp.Or(digest, l.cluster.Lock[url])})
}

func (l *lister) unknown(format string, args ...any) {
	if text := fmt.Sprintf(format, args...); !slices.Contains(l.Unknown, text) {
		l.Unknown = append(l.Unknown, text)
	}
}

func (l *lister) k3s(ctx context.Context) error {
	for _, release := range l.cluster.Versions() {
		if err := l.k3sRelease(ctx, release); err != nil {
			return err
		}
	}
	vip, err := kubevip.Manifest(l.cluster)
	if err != nil || vip == nil {
		return err
	}
	return l.content("kube-vip", vip)
}

func (l *lister) k3sRelease(ctx context.Context, release string) error {
	for _, url := range slices.Concat(k3sconf.BinaryURLs(release), k3sconf.ChecksumURLs(release)) {
		l.file(url, "")
	}
	switch list, _, err := l.downloads.Read(ctx, k3sconf.ImagesURL(release)); {
	case errors.Is(err, download.ErrNotAllowed):
		l.unknown("the images of K3s itself: run with --fetch, or see %s", k3sconf.ImagesURL(release))
	case err != nil:
		return err
	case strings.Contains(string(list), "<"):
		return fmt.Errorf("%s is not a list of images", k3sconf.ImagesURL(release))
	default:
		l.image(strings.Fields(string(list))...)
	}
	return nil
}

func (l *lister) manifests(ctx context.Context) error {
	if g := l.cluster.GatewayAPI; g != nil {
		l.file(gateway.URL(g), "")
	}
	var failures []error
	for _, m := range l.cluster.Manifests {
		switch {
		case m.URL != "":
			failures = append(failures, l.remote(ctx, "manifest "+m.Name, m.URL, m.SHA256))
		case m.Sealed:
			l.unknown("the images of manifest %s, which is encrypted", m.Name)
		default:
			failures = append(failures, l.content("manifest "+m.Name, m.Content))
		}
	}
	return errors.Join(failures...)
}

func (l *lister) remote(ctx context.Context, name, url, digest string) error {
	l.file(url, digest)
	content, _, err := l.downloads.Read(ctx, url)
	if errors.Is(err, download.ErrNotAllowed) {
		l.unknown("the images of %s: run with --fetch", name)
		return nil
	}
	if err != nil {
		return err
	}
	return l.content(name, content)
}

func (l *lister) content(name string, content []byte) error {
	parsed, err := objects.Parse(content)
	if err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	images, hasCRDs := len(l.Images), false
	for _, object := range parsed {
		if objects.Is(objects.Ref(object), objects.CRD) {
			hasCRDs = true
		} else {
			l.containers(object.Object)
		}
	}
	if hasCRDs && len(l.Images) > images {
		l.unknown("the images that the operator in %s starts by itself", name)
	}
	return nil
}

// containers finds Pod specs wherever they are, also in custom resources.
func (l *lister) containers(value any) {
	switch value := value.(type) {
	case []any:
		for _, item := range value {
			l.containers(item)
		}
	case map[string]any:
		for key, inner := range value {
			if list, ok := inner.([]any); ok && (key == "containers" || key == "initContainers") {
				for _, item := range list {
					container, _ := item.(map[string]any)
					image, _ := container["image"].(string)
					l.image(image)
				}
			}
			l.containers(inner)
		}
	}
}
