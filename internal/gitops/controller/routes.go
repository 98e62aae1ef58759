package controller

import (
	"cmp"
	"crypto/sha256"
	"crypto/subtle"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/prometheus/client_golang/prometheus/promhttp"
	"golang.org/x/sync/semaphore"
	"golang.org/x/time/rate"

	"github.com/gitopsctl/gitopsctl/internal/gitops/credential"
	"github.com/gitopsctl/gitopsctl/internal/gitops/forge"
	"github.com/gitopsctl/gitopsctl/internal/gitops/status"
	"github.com/gitopsctl/gitopsctl/internal/gitops/web"
)

const pageHint = "set statusPage.tokenFile, statusPage.tokenEnv or statusPage.public in the configuration file"

func (c *Controller) newServers() ([]*server, error) {
	webhook, err := c.webhook()
	if err != nil {
		return nil, err
	}
	mux := http.NewServeMux()
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { _, _ = fmt.Fprintln(w, "ok") })
	mux.HandleFunc("GET /readyz", c.ready)
	metrics := promhttp.HandlerFor(c.metrics.registry, promhttp.HandlerOpts{ErrorHandling: promhttp.ContinueOnError})
	mux.Handle("GET /metrics", limit(metrics, 100, 4))
	mux.Handle("POST /webhook", limit(webhook, 50, 16))

	main, own := c.config.Listen, c.config.StatusPage.Listen
	page, err := c.page(cmp.Or(own, main))
	switch {
	case err != nil:
		return nil, err
	case own != "" && page == nil:
		return nil, fmt.Errorf("statusPage.listen is not a loopback address: %s", pageHint)
	case own != "":
		return []*server{
			newServer(main, "probes, metrics and webhooks", mux), newServer(own, "the status page", page),
		}, nil
	case page == nil:
		mux.Handle("/", refusal(http.StatusForbidden, "the status page is not exposed: "+pageHint))
		return []*server{newServer(main, "probes, metrics and webhooks, but not the status page", mux)}, nil
	default:
		mux.Handle("/", page)
		return []*server{newServer(main, "the status page, probes, metrics and webhooks", mux)}, nil
	}
}

// ready holds from the first accepted commit until the controller stops. A standby is ready too,
// and so is a controller whose git server is down: restarting either would help nobody.
func (c *Controller) ready(w http.ResponseWriter, _ *http.Request) {
	c.mu.Lock()
	stopping := c.stopping
	c.mu.Unlock()
	switch {
	case stopping:
		http.Error(w, "stopping", http.StatusServiceUnavailable)
	case c.source.tip() == nil:
		http.Error(w, "the branch has not been fetched yet", http.StatusServiceUnavailable)
	default:
		_, _ = fmt.Fprintln(w, "ok")
	}
}

func (c *Controller) webhook() (http.Handler, error) {
	config := c.config.Webhook
	if c.pullRequests != nil {
		return c.pullRequests.Webhook(), nil
	}
	if config == nil {
		const off = "webhooks are off: set webhook or pullRequests in the configuration file"
		return refusal(http.StatusNotFound, off), nil
	}
	secret, err := credential.Read("webhook.secret", config.SecretFile, config.SecretEnv)
	switch {
	case err != nil:
		return nil, err
	case secret == "":
		return nil, errors.New("webhook needs secretFile or secretEnv")
	case !slices.Contains([]forge.Kind{forge.Gitea, forge.Forgejo, forge.GitHub, forge.GitLab}, config.Forge):
		return nil, errors.New("webhook.forge must be gitea, forgejo, github or gitlab")
	}
	return forge.Webhook(config.Forge, "", secret, func(e forge.Event) {
		if e.Push {
			c.source.wake()
		}
	})
}

// page returns the status page as it may be served on an address, or nil if it may not.
func (c *Controller) page(address string) (http.Handler, error) {
	config := c.config.StatusPage
	host, _, err := net.SplitHostPort(address)
	if err != nil {
		return nil, fmt.Errorf("listen on HOST:PORT, such as %s: %w", DefaultListen, err)
	}
	token, err := credential.Read("statusPage.token", config.TokenFile, config.TokenEnv)
	var source status.Source = c
	if config.Public {
		source = web.WithoutLogs(c)
	}
	page := limit(web.Handler(source), 200, 16)
	switch {
	case err != nil:
		return nil, err
	case token != "" && config.Public:
		return nil, errors.New("statusPage.public and a token exclude each other")
	case token != "":
		return requireToken(token, page), nil
	case config.Public:
		return page, nil
	case isLoopback(host):
		return requireLoopbackName(page), nil
	default:
		return nil, nil
	}
}

func isLoopback(host string) bool {
	return strings.EqualFold(host, "localhost") || net.ParseIP(host).IsLoopback()
}

// requireToken takes the token as a bearer token or, for browsers, as any user's password.
func requireToken(token string, next http.Handler) http.Handler {
	want := sha256.Sum256([]byte(token))
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, given, isBasic := r.BasicAuth()
		if !isBasic {
			given = strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer ")
		}
		if got := sha256.Sum256([]byte(given)); subtle.ConstantTimeCompare(got[:], want[:]) != 1 {
			w.Header().Set("WWW-Authenticate", `Basic realm="gitopsctl"`)
			http.Error(w, "the status page needs its token, as a password or a bearer token", http.StatusUnauthorized)
			return
		}
		next.ServeHTTP(w, r)
	})
}

// requireLoopbackName keeps the page from a web site that points its own name at loopback, and
// from behind a proxy that was set up for the webhook.
func requireLoopbackName(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		proxied := r.Header.Get("X-Forwarded-For") != "" || r.Header.Get("Forwarded") != ""
		if proxied || !isLoopback((&url.URL{Host: r.Host}).Hostname()) {
			http.Error(w, "the status page is served to loopback only: "+pageHint, http.StatusForbidden)
			return
		}
		next.ServeHTTP(w, r)
	})
}

// limit refuses the requests beyond perSecond, and beyond atOnce, instead of queueing them.
func limit(next http.Handler, perSecond, atOnce int) http.Handler {
	pace, places := rate.NewLimiter(rate.Limit(perSecond), 2*perSecond), semaphore.NewWeighted(int64(atOnce))
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !pace.Allow() || !places.TryAcquire(1) {
			w.Header().Set("Retry-After", "1")
			w.Header().Set("Connection", "close")
			http.Error(w, "too many requests", http.StatusTooManyRequests)
			return
		}
		defer places.Release(1)
		next.ServeHTTP(w, r)
	})
}

func refusal(code int, message string) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { http.Error(w, message, code) })
}
