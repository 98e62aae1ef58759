package download

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"strings"
	"time"

	"golang.org/x/net/http/httpproxy"

	"github.com/gitopsctl/gitopsctl/clusters"
)

const maxRedirects = 10

// Guard says whether a host may be asked, by the spec's own URL or by a redirect. A nil Guard allows none.
type Guard func(host string) bool

// AnyHost is the Guard for a spec that is trusted: the operator's own, or one that was merged.
func AnyHost(string) bool { return true }

func (g Guard) check(to *url.URL) error {
	if g == nil || !g(to.Host) {
		return fmt.Errorf("%s is %w", to.Host, ErrNotAllowed)
	}
	return nil
}

// newHTTPClient uses the spec's proxy, or else the environment's.
func newHTTPClient(proxy *clusters.Proxy, guard Guard) *http.Client {
	transport := &http.Transport{
		Proxy:                 http.ProxyFromEnvironment,
		DialContext:           (&net.Dialer{Timeout: 15 * time.Second}).DialContext,
		TLSHandshakeTimeout:   15 * time.Second,
		ResponseHeaderTimeout: time.Minute,
		DisableKeepAlives:     true,
	}
	if proxy != nil {
		config := httpproxy.Config{
			HTTPProxy: proxy.HTTP, HTTPSProxy: proxy.HTTPS, NoProxy: strings.Join(proxy.NoProxy, ","),
		}
		choose := config.ProxyFunc()
		transport.Proxy = func(r *http.Request) (*url.URL, error) { return choose(r.URL) }
	}
	return &http.Client{Transport: transport, CheckRedirect: guard.checkRedirect, Timeout: 15 * time.Minute}
}

func (g Guard) checkRedirect(next *http.Request, via []*http.Request) error {
	from, to := via[len(via)-1].URL, next.URL
	wasProtected := from.Scheme == "https" || (isLoopback(from) && !isLoopback(to))
	turnsInward := (isLoopback(to) && !isLoopback(from)) || (isPrivate(to) && !isPrivate(from))
	switch {
	case len(via) > maxRedirects:
		return fmt.Errorf("more than %d redirects", maxRedirects)
	case to.Scheme != "https" && wasProtected:
		return fmt.Errorf("refusing a redirect to plain HTTP at %s", to.Host)
	case turnsInward:
		return fmt.Errorf("refusing a redirect from %s to the local address %s", from.Host, to.Host)
	}
	return g.check(to)
}

// request is what to ask of whichever mirror.
type request struct {
	method      string
	contentType string
	body        []byte
	token       string
	allowPlain  bool
	limit       int64
}

func (c *Client) copy(ctx context.Context, to io.Writer, source string, r request) error {
	message, err := http.NewRequestWithContext(ctx, r.method, source, bytes.NewReader(r.body))
	if err != nil {
		return withoutURL(err)
	}
	if !r.allowPlain && Plain(source) {
		return errors.New(`plain HTTP needs a pinned digest: run "gitopsctl lock", or use HTTPS`)
	}
	if err := c.guard.check(message.URL); err != nil {
		return err
	}
	message.Header.Set("User-Agent", "gitopsctl")
	if r.token != "" {
		message.Header.Set("Authorization", "Bearer "+r.token)
	}
	if r.contentType != "" {
		message.Header.Set("Content-Type", r.contentType)
	}
	response, err := c.http.Do(message)
	if err != nil {
		return withoutURL(err)
	}
	defer response.Body.Close()
	switch response.StatusCode {
	case http.StatusOK, http.StatusCreated:
		return copyBody(to, response, r.limit)
	case http.StatusNotFound:
		return ErrNotFound
	}
	return fmt.Errorf("the server answers %d %s", response.StatusCode, http.StatusText(response.StatusCode))
}

func copyBody(to io.Writer, response *http.Response, limit int64) error {
	tooLarge := fmt.Errorf("larger than the limit of %d MiB", limit>>20)
	if response.ContentLength > limit {
		return tooLarge
	}
	size, err := io.Copy(to, io.LimitReader(response.Body, limit+1))
	switch {
	case errors.Is(err, io.ErrUnexpectedEOF):
		return fmt.Errorf("truncated: the connection closed after %d bytes", size)
	case size > limit:
		return tooLarge
	}
	return err
}

// withoutURL drops the URL that net/http quotes, which after a redirect may be a signed one.
func withoutURL(err error) error {
	if quoted, ok := errors.AsType[*url.Error](err); ok {
		return quoted.Err
	}
	return err
}

// Plain reports whether a URL crosses the network without TLS.
func Plain(source string) bool {
	parsed, err := url.Parse(source)
	return err == nil && parsed.Scheme == "http" && !isLoopback(parsed)
}

func isLoopback(u *url.URL) bool {
	address, err := netip.ParseAddr(u.Hostname())
	return u.Hostname() == "localhost" || (err == nil && address.IsLoopback())
}

// isPrivate reports whether a URL names, by number, an address that the internet cannot reach.
func isPrivate(u *url.URL) bool {
	address, err := netip.ParseAddr(u.Hostname())
	return isLoopback(u) || (err == nil && (address.IsPrivate() || !address.IsGlobalUnicast()))
}

// Display returns a URL without its credentials and its query, either of which may be a token.
func Display(source string) string {
	parsed, err := url.Parse(source)
	if err != nil {
		return "an invalid URL"
	}
	parsed.User, parsed.RawQuery = nil, ""
	return parsed.String()
}
