package bump

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/gitopsctl/gitopsctl/internal/download"
	"github.com/gitopsctl/gitopsctl/internal/version"
)

const (
	pageURL  = "https://api.github.com/repos/%s/releases?per_page=%d&page=%d"
	pageSize = 100
	maxPages = 10
)

// releases asks GitHub, once for each page.
type releases struct {
	token string
	pages map[string][]release
}

type release struct {
	Tag        string `json:"tag_name"`
	Draft      bool   `json:"draft"`
	Prerelease bool   `json:"prerelease"`
}

// newer returns the stable releases after a pin's, oldest first.
func (r *releases) newer(ctx context.Context, downloads *download.Client, p pin) ([]version.Version, error) {
	var found []version.Version
	// The newest come first, so the first page with the pin's minor has that minor's last patch.
	for number, done := 1, false; !done && number <= maxPages; number++ {
		page, err := r.page(ctx, downloads, fmt.Sprintf(pageURL, p.repository, pageSize, number))
		if err != nil {
			return nil, fmt.Errorf("list the releases of %s: %w", p.repository, err)
		}
		done = len(page) < pageSize
		for _, item := range page {
			v, err := version.Parse(item.Tag)
			if err != nil || item.Draft || item.Prerelease || v.Pre != "" {
				continue
			}
			done = done || v.CompareMinor(p.version) == 0
			if v.Compare(p.version) > 0 {
				found = append(found, v)
			}
		}
	}
	slices.SortFunc(found, version.Compare)
	return found, nil
}

func (r *releases) page(ctx context.Context, downloads *download.Client, url string) ([]release, error) {
	if page, known := r.pages[url]; known {
		return page, nil
	}
	text, err := downloads.Peek(ctx, url, r.token)
	if err != nil {
		return nil, err
	}
	var page []release
	if err := json.Unmarshal(text, &page); err != nil {
		return nil, fmt.Errorf("the answer is not a list of releases: %w", err)
	}
	r.pages[url] = page
	return page, nil
}

// latest returns the last of the sorted releases that is of a minor.
func latest(sorted []version.Version, minor version.Version) (version.Version, bool) {
	for _, v := range slices.Backward(sorted) {
		if v.CompareMinor(minor) == 0 {
			return v, true
		}
	}
	return version.Version{}, false
}
