package controller

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/gitopsctl/gitopsctl/internal/gitops/credential"
	"github.com/gitopsctl/gitopsctl/internal/gitops/runner"
	"github.com/gitopsctl/gitopsctl/internal/gitops/status"
	"github.com/gitopsctl/gitopsctl/internal/parallel"
	"github.com/gitopsctl/gitopsctl/internal/plan"
	"github.com/gitopsctl/gitopsctl/internal/plan/report"
)

const (
	eventFailure = "failure"
	eventDrift   = "drift"

	// maxMessage leaves room for the rest of a text within the 4,000 characters that chats show as one message.
	maxMessage = 3500
	maxReports = 10

	notifyAttempts = 4
	notifyTimeout  = 10 * time.Second
	// notifyGrace is how long a stopping controller goes on sending.
	notifyGrace = 3 * time.Second
)

// notification is the body that receivers get. Its JSON form is a contract.
type notification struct {
	FormatVersion int       `json:"formatVersion"`
	Event         string    `json:"event"`
	Cluster       string    `json:"cluster"`
	Revision      string    `json:"revision"`
	Message       string    `json:"message"`
	URL           string    `json:"url,omitempty"`
	Time          time.Time `json:"time"`
	// Text is what Slack and its likes show.
	Text string `json:"text"`
	// Failures are the reports of a rollout's failed steps, which Message has as text.
	Failures []plan.Failure `json:"failures,omitempty"`
}

// chatEscaper keeps users' text from becoming a link or a mention in a chat.
var chatEscaper = strings.NewReplacer("&", "&amp;", "<", "&lt;", ">", "&gt;", "`", "'")

// notifier posts to each receiver from a bounded queue of its own.
type notifier struct {
	receivers []receiver
	publicURL string
	log       *slog.Logger
	sent      *prometheus.CounterVec
	done      chan struct{}
}

type receiver struct {
	// url may hold a secret, so logs show name.
	name, url string
	pending   chan notification
	// missed is true if the last notification was not delivered.
	missed *atomic.Bool
}

func newNotifier(config Config, log *slog.Logger, sent *prometheus.CounterVec) (*notifier, error) {
	n := &notifier{publicURL: config.PublicURL, log: log, sent: sent, done: make(chan struct{})}
	for i, c := range config.Notifications {
		name := fmt.Sprintf("notifications[%d]", i)
		address, err := credential.Read(name+".url", c.URLFile, c.URLEnv)
		if err != nil {
			return nil, err
		}
		if (address == "") == (c.URL == "") {
			return nil, fmt.Errorf("%s needs exactly one of url, urlFile and urlEnv", name)
		}
		address += c.URL
		parsed, err := url.Parse(address)
		if err != nil || parsed.Host == "" || (parsed.Scheme != "http" && parsed.Scheme != "https") {
			return nil, fmt.Errorf("%s does not have an http or https URL", name)
		}
		to := receiver{name, address, make(chan notification, 256), new(atomic.Bool)}
		n.receivers = append(n.receivers, to)
	}
	return n, nil
}

// notifyFailed announces a rollout that failed.
func (n *notifier) notifyFailed(run plan.Run) {
	message := run.Error
	if len(run.Failures) > 0 {
		message = report.FailuresWithin(run.Failures, maxMessage)
	}
	n.notify(eventFailure, run.Cluster, run.Commit, message, run.Failures[:min(len(run.Failures), maxReports)]...)
}

// notify never blocks.
func (n *notifier) notify(event, cluster string, commit plan.Commit, message string, failures ...plan.Failure) {
	note := notification{
		FormatVersion: status.FormatVersion, Event: event, Cluster: cluster, Revision: commit.Hash,
		Message: message, Failures: failures, Time: time.Now().UTC(),
	}
	note.Text = fmt.Sprintf("gitopsctl: %s in `%s` at %s\n```\n%s\n```",
		event, chatEscaper.Replace(cluster), report.ShortCommit(commit.Hash), chatEscaper.Replace(message))
	if n.publicURL != "" {
		note.URL = n.publicURL + "/clusters/" + url.PathEscape(cluster)
		note.Text += "\n" + note.URL
	}
	for _, to := range n.receivers {
		select {
		case to.pending <- note:
		default:
			n.count(to, note, errors.New("too many are waiting"))
		}
	}
}

func (n *notifier) close() { close(n.done) }

// send works until close, and then briefly on what is pending.
func (n *notifier) send() {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	var senders parallel.Group
	for _, to := range n.receivers {
		senders.Go(func() {
			for note := range to.pending {
				n.count(to, note, runner.Try(n.log, func() error { return deliver(ctx, to.url, note) }))
			}
		})
	}
	<-n.done
	for _, to := range n.receivers {
		close(to.pending)
	}
	defer time.AfterFunc(notifyGrace, cancel).Stop()
	senders.Wait()
}

func (n *notifier) count(to receiver, note notification, err error) {
	to.missed.Store(err != nil)
	if err == nil {
		n.sent.WithLabelValues("succeeded").Inc()
		return
	}
	n.sent.WithLabelValues("failed").Inc()
	n.log.Error("notification not delivered",
		"receiver", to.name, "cluster", note.Cluster, "event", note.Event, "error", err)
}

// problems names the receivers that did not get their last notification. The log has the error, which may name a host.
func (n *notifier) problems() (problems []string) {
	for _, to := range n.receivers {
		if to.missed.Load() {
			problems = append(problems, to.name+" did not get the last notification; the controller's log says why")
		}
	}
	return problems
}

func deliver(ctx context.Context, address string, note notification) error {
	body, err := json.Marshal(note)
	if err != nil {
		return err
	}
	for attempt, pause := 1, 250*time.Millisecond; ; attempt, pause = attempt+1, 4*pause {
		if err = post(ctx, address, body); err == nil || attempt == notifyAttempts {
			return err
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return err
		}
	}
}

// notifyClient follows no redirect: that would turn the POST into a GET, and count as delivered.
var notifyClient = &http.Client{
	Timeout:       notifyTimeout,
	CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
}

func post(ctx context.Context, address string, body []byte) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, address, bytes.NewReader(body))
	if err != nil {
		return errors.Unwrap(err)
	}
	request.Header.Set("Content-Type", "application/json")
	response, err := notifyClient.Do(request)
	if err != nil {
		// The outer error quotes the URL.
		return errors.Unwrap(err)
	}
	_ = response.Body.Close()
	if response.StatusCode >= http.StatusMultipleChoices {
		return fmt.Errorf("the receiver answers %d", response.StatusCode)
	}
	return nil
}
