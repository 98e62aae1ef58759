package controller

import (
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"

	"github.com/gitopsctl/gitopsctl/internal/gitops/status"
	"github.com/gitopsctl/gitopsctl/internal/plan"
	"github.com/gitopsctl/gitopsctl/internal/plan/policy"
)

// metrics holds the counters. The gauges are read from the status at each scrape, so that the
// two never disagree, and a cluster's series leave with it.
type metrics struct {
	registry      *prometheus.Registry
	fetches       *prometheus.CounterVec
	notifications *prometheus.CounterVec
	runs          *prometheus.CounterVec
	runSeconds    *prometheus.HistogramVec
	checks        prometheus.Histogram
}

func newMetrics(source status.Source) *metrics {
	counter := func(name, help string, labels ...string) *prometheus.CounterVec {
		return prometheus.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, labels)
	}
	m := &metrics{
		registry:      prometheus.NewRegistry(),
		fetches:       counter("gitopsctl_git_fetches_total", "Fetches of the branch, by result.", "result"),
		notifications: counter("gitopsctl_notifications_total", "Notifications, by result.", "result"),
		runs:          counter("gitopsctl_runs_total", "Rollouts, by result.", "cluster", "result"),
		runSeconds: prometheus.NewHistogramVec(prometheus.HistogramOpts{
			Name: "gitopsctl_run_duration_seconds", Help: "How long rollouts took.",
			Buckets: []float64{1, 10, 30, 60, 300, 900, 1800, 3600, 10800},
		}, []string{"cluster"}),
		checks: prometheus.NewHistogram(prometheus.HistogramOpts{
			Name:    "gitopsctl_reconcile_duration_seconds",
			Help:    "How long it took to reconcile a cluster, with or without a rollout.",
			Buckets: []float64{0.1, 0.3, 1, 3, 10, 30, 300},
		}),
	}
	// A series that starts at one shows no increase.
	for _, result := range []string{"succeeded", "failed"} {
		m.fetches.WithLabelValues(result)
		m.notifications.WithLabelValues(result)
	}
	m.registry.MustRegister(m.fetches, m.notifications, m.runs, m.runSeconds, m.checks, gauges{source},
		collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	return m
}

// track starts a cluster's counters at zero.
func (m *metrics) track(cluster string) {
	for _, result := range []plan.RunResult{plan.RunSucceeded, plan.RunFailed, plan.RunInterrupted} {
		m.runs.WithLabelValues(label(cluster), string(result))
	}
}

func (m *metrics) record(run plan.Run) {
	m.runs.WithLabelValues(label(run.Cluster), string(run.Result)).Inc()
	m.runSeconds.WithLabelValues(label(run.Cluster)).Observe(run.Finished.Sub(run.Started).Seconds())
}

func (m *metrics) forget(cluster string) {
	m.runs.DeletePartialMatch(prometheus.Labels{"cluster": label(cluster)})
	m.runSeconds.DeleteLabelValues(label(cluster))
}

// label makes a folder's name safe: the library panics on a label that is not UTF-8.
func label(cluster string) string { return strings.ToValidUTF8(cluster, "?") }

func gauge(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc(name, help, labels, nil)
}

var (
	leaderGauge  = gauge("gitopsctl_leader", "1 if this controller reconciles, 0 if it stands by.")
	problemGauge = gauge("gitopsctl_problems", "The controller's own problems, such as a failing fetch or a full disk.")
	fetchedGauge = gauge("gitopsctl_git_last_fetch_timestamp_seconds", "When the branch was last fetched and accepted.")
	inSyncGauge  = gauge("gitopsctl_cluster_in_sync", "1 if the cluster matches git.", "cluster")
	driftGauge   = gauge("gitopsctl_cluster_drift", "1 if something in the cluster was changed outside git.", "cluster")
	stateGauge   = gauge("gitopsctl_cluster_state",
		"1 for the cluster's state, 0 for each other one.", "cluster", "state")
	checkedGauge = gauge("gitopsctl_cluster_last_check_timestamp_seconds",
		"When the cluster was last checked.", "cluster")
	sickGauge   = gauge("gitopsctl_cluster_unhealthy_nodes", "Nodes that should be healthy and are not.", "cluster")
	expiryGauge = gauge("gitopsctl_certificate_expiry_timestamp_seconds",
		"When a certificate authority expires.", "cluster", "certificate")
	leafGauge = gauge("gitopsctl_node_certificate_expiry_timestamp_seconds",
		"When the earliest leaf certificate of a K3s node expires.", "cluster", "node")
	snapshotAgeGauge = gauge("gitopsctl_cluster_snapshot_age_seconds",
		"The age of the cluster's newest snapshot, if it has one.", "cluster")
	snapshotDueGauge = gauge("gitopsctl_cluster_snapshot_due_timestamp_seconds",
		"When the schedule asks for the cluster's next snapshot, if it has a schedule.", "cluster")
	snapshotFailedGauge = gauge("gitopsctl_cluster_snapshot_failed",
		"1 if the cluster's last scheduled backup failed.", "cluster")
)

type gauges struct {
	source status.Source
}

func (gauges) Describe(out chan<- *prometheus.Desc) {
	for _, d := range []*prometheus.Desc{
		leaderGauge, problemGauge, fetchedGauge,
		inSyncGauge, driftGauge, stateGauge, checkedGauge, sickGauge, expiryGauge, leafGauge,
		snapshotAgeGauge, snapshotDueGauge, snapshotFailedGauge,
	} {
		out <- d
	}
}

func (g gauges) Collect(out chan<- prometheus.Metric) {
	set := func(d *prometheus.Desc, value int64, labels ...string) {
		out <- prometheus.MustNewConstMetric(d, prometheus.GaugeValue, float64(value), labels...)
	}
	fleet := g.source.Fleet()
	set(leaderGauge, oneIf(fleet.Leader))
	set(problemGauge, int64(len(fleet.Problems)))
	set(fetchedGauge, max(0, fleet.FetchedAt.Unix()))
	for _, k := range fleet.Clusters {
		name, p := label(k.Name), k.Plan
		set(inSyncGauge, oneIf(p != nil && p.InSync()), name)
		set(driftGauge, oneIf(p != nil && p.Drifted()), name)
		set(checkedGauge, max(0, k.CheckedAt.Unix()), name)
		for _, state := range status.States {
			set(stateGauge, oneIf(k.State == state), name, string(state))
		}
		if s := k.Snapshots; s != nil {
			set(snapshotFailedGauge, oneIf(s.Error != ""), name)
			if !s.Newest.IsZero() {
				set(snapshotAgeGauge, int64(time.Since(s.Newest).Seconds()), name)
			}
			if !s.Due.IsZero() {
				set(snapshotDueGauge, s.Due.Unix(), name)
			}
		}
		if p == nil {
			continue
		}
		set(sickGauge, int64(len(policy.Unhealthy(p))), name)
		for certificate, expiry := range p.CertificateExpiry {
			set(expiryGauge, expiry.Unix(), name, certificate)
		}
		for _, n := range p.Nodes {
			if !n.CertificateExpiry.IsZero() {
				set(leafGauge, n.CertificateExpiry.Unix(), name, n.Name)
			}
		}
	}
}

func oneIf(condition bool) int64 {
	if condition {
		return 1
	}
	return 0
}
