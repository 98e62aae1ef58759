package forge

import (
	"context"
	"fmt"
	"net/http"
	"strconv"
	"time"

	"github.com/hashicorp/go-retryablehttp"
)

const (
	requestTimeout = 30 * time.Second
	// longestWait bounds the wait for a rate limit. Past it the call fails, and is made again later.
	longestWait = 70 * time.Second
)

// newTransport waits out short rate limits, and repeats calls that are safe to repeat.
func newTransport() http.RoundTripper {
	client := retryablehttp.NewClient()
	client.Logger = nil
	client.HTTPClient.Timeout = requestTimeout
	// Redirects are left to the SDK's client, which knows where its token may go.
	client.HTTPClient.CheckRedirect = func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	client.RetryMax, client.RetryWaitMin, client.RetryWaitMax = 3, 100*time.Millisecond, 2*time.Second
	client.ErrorHandler = retryablehttp.PassthroughErrorHandler
	client.CheckRetry = shouldRetry
	client.Backoff = func(least, most time.Duration, attempt int, resp *http.Response) time.Duration {
		if wait, limited := rateLimited(resp); limited {
			return wait
		}
		return retryablehttp.DefaultBackoff(least, most, attempt, nil)
	}
	return tokenCheck{&retryablehttp.RoundTripper{Client: client}}
}

// tokenCheck turns a refused token into ErrToken, whichever SDK asks. It drops the answer, which may quote the token.
type tokenCheck struct{ next http.RoundTripper }

func (t tokenCheck) RoundTrip(request *http.Request) (*http.Response, error) {
	resp, err := t.next.RoundTrip(request)
	if err != nil || resp.StatusCode != http.StatusUnauthorized {
		return resp, err
	}
	_ = resp.Body.Close()
	return nil, fmt.Errorf("%w (%s)", ErrToken, resp.Status)
}

func shouldRetry(ctx context.Context, resp *http.Response, err error) (bool, error) {
	if err != nil || ctx.Err() != nil {
		return false, nil
	}
	if wait, limited := rateLimited(resp); limited {
		return wait <= longestWait, nil
	}
	// GitLab turns away a status that races with another.
	if resp.StatusCode == http.StatusConflict {
		return true, nil
	}
	// A POST that failed may have been carried out, and a second one would comment twice.
	return resp.StatusCode >= http.StatusInternalServerError && resp.Request.Method != http.MethodPost, nil
}

// rateLimited returns how long the forge asks us to wait. GitHub says so with 403 as well as 429.
func rateLimited(resp *http.Response) (time.Duration, bool) {
	if resp == nil || (resp.StatusCode != http.StatusTooManyRequests && resp.StatusCode != http.StatusForbidden) {
		return 0, false
	}
	if seconds, err := strconv.Atoi(resp.Header.Get("Retry-After")); err == nil {
		return time.Duration(seconds) * time.Second, true
	}
	if reset, err := strconv.ParseInt(resp.Header.Get("X-RateLimit-Reset"), 10, 64); err == nil &&
		resp.Header.Get("X-RateLimit-Remaining") == "0" {
		return max(time.Until(time.Unix(reset, 0)), time.Second), true
	}
	return time.Minute, resp.StatusCode == http.StatusTooManyRequests
}
