package addons

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/addons/gateway"
	"github.com/gitopsctl/gitopsctl/internal/download"
	"github.com/gitopsctl/gitopsctl/internal/k3s/k3sconf"
	"github.com/gitopsctl/gitopsctl/internal/kube/objects"
	"github.com/gitopsctl/gitopsctl/internal/parallel"
	"github.com/gitopsctl/gitopsctl/internal/spec/mirror"
)

// input is a remote file that the lock pins.
type input struct {
	url string
	// release is set for K3s's list of checksums for one architecture, which a mirror may lack.
	release string
}

func inputsOf(c *clusters.Cluster) (inputs []input) {
	if c.GatewayAPI != nil {
		inputs = append(inputs, input{url: gateway.URL(c.GatewayAPI)})
	}
	for _, m := range c.Manifests {
		if m.URL != "" {
			inputs = append(inputs, input{url: m.URL})
		}
	}
	for _, release := range k3sReleases(c) {
		for _, url := range k3sconf.ChecksumURLs(release) {
			inputs = append(inputs, input{url: url, release: release})
		}
	}
	return inputs
}

func k3sReleases(c *clusters.Cluster) []string {
	if c.K3s == nil {
		return nil
	}
	return c.Versions()
}

// Lock returns the digest of each remote input. Those that known lacks are downloaded, and
// checked, so that an error page is never pinned.
func Lock(ctx context.Context, c *clusters.Cluster, known map[string]string) (map[string]string, error) {
	downloads := download.NewForLock(c, "", download.AnyHost)
	type result struct {
		digest string
		err    error
	}
	inputs := inputsOf(c)
	results := parallel.Read(inputs, func(in input) result {
		if known[in.url] != "" {
			return result{digest: known[in.url]}
		}
		content, file, err := downloads.Read(ctx, in.url)
		if err == nil {
			err = in.check(content)
		}
		return result{file.SHA256, err}
	})
	digests := map[string]string{}
	var failures []error
	missing := map[string][]error{}
	for i, in := range inputs {
		switch err := results[i].err; {
		case err == nil:
			digests[in.url] = results[i].digest
		case in.release != "" && errors.Is(err, download.ErrNotFound):
			missing[in.release] = append(missing[in.release], err)
		default:
			failures = append(failures, err)
		}
	}
	for _, release := range k3sReleases(c) {
		if len(missing[release]) == len(k3sconf.ChecksumURLs(release)) {
			failures = append(failures, missing[release][0])
		}
	}
	return digests, errors.Join(failures...)
}

var checksumLine = regexp.MustCompile(`(?m)^[0-9a-f]{64} `)

func (in input) check(content []byte) (err error) {
	if in.release == "" {
		_, err = objects.Parse(content)
	} else if !checksumLine.Match(content) {
		err = errors.New("not a list of checksums")
	}
	if err != nil {
		return fmt.Errorf("%s: %w", download.Display(in.url), err)
	}
	return nil
}

// Sources returns every URL that planning or applying a cluster could download, after mirrors,
// and the proxies on the way. It needs no keys.
func Sources(c *clusters.Cluster) []string {
	var urls []string
	for _, in := range inputsOf(c) {
		urls = append(urls, in.url)
	}
	for _, release := range k3sReleases(c) {
		urls = append(urls, k3sconf.BinaryURLs(release)...)
	}
	var sources []string
	for _, url := range urls {
		sources = append(sources, mirror.URLs(c.Mirrors, url)...)
	}
	if c.Proxy != nil {
		sources = append(sources, c.Proxy.HTTP, c.Proxy.HTTPS)
	}
	slices.Sort(sources)
	return slices.DeleteFunc(slices.Compact(sources), func(url string) bool { return url == "" })
}
