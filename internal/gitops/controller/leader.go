package controller

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/go-logr/logr"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coordination "k8s.io/client-go/kubernetes/typed/coordination/v1"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
)

const (
	// defaultLeaseName differs from the Lease that guards a cluster's applies.
	defaultLeaseName = "gitopsctl-controller"
	// defaultLeaseDuration outlasts the move of a VIP, in a cluster that the controller reboots.
	defaultLeaseDuration = 30 * time.Second
)

// elector lets one of several controllers work.
type elector struct {
	lock     *resourcelock.LeaseLock
	duration time.Duration
	log      *slog.Logger
}

func newElector(config electionConfig, identity string, log *slog.Logger) (*elector, error) {
	duration := cmp.Or(config.LeaseDuration, defaultLeaseDuration)
	if duration < time.Second || duration%time.Second != 0 {
		return nil, errors.New("leaseDuration must be a positive number of whole seconds")
	}
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath, rules.MigrationRules = config.Kubeconfig, nil
	loader := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, &clientcmd.ConfigOverrides{})
	access, err := loader.ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		return nil, errors.New("outside a pod, it needs kubeconfig or $KUBECONFIG")
	}
	if err != nil {
		return nil, err
	}
	namespace, _, err := loader.Namespace()
	if err != nil {
		return nil, err
	}
	// One hanging request must not use up all the time for a renewal.
	access.Timeout = max(duration/4, time.Second)
	access.QPS = -1
	client, err := coordination.NewForConfig(access)
	if err != nil {
		return nil, err
	}
	namespace, name := cmp.Or(config.Namespace, namespace), cmp.Or(config.Name, defaultLeaseName)
	return &elector{duration: duration, log: log, lock: &resourcelock.LeaseLock{
		LeaseMeta:  metav1.ObjectMeta{Namespace: namespace, Name: name},
		Client:     client,
		LockConfig: resourcelock.ResourceLockConfig{Identity: identity},
	}}, nil
}

// leadFunc works until stop is closed or ctx ends, which means that another may be leading.
type leadFunc func(ctx context.Context, stop <-chan struct{})

// run calls lead for each term that this controller wins, until ctx ends.
func (e *elector) run(ctx context.Context, lead leadFunc) error {
	for ctx.Err() == nil {
		if err := e.campaign(ctx, lead); err != nil {
			return fmt.Errorf("leader election: %w", err)
		}
	}
	e.resign()
	return nil
}

func (e *elector) campaign(ctx context.Context, lead leadFunc) error {
	won := make(chan context.Context, 1)
	election, err := leaderelection.NewLeaderElector(leaderelection.LeaderElectionConfig{
		Lock: e.lock, LeaseDuration: e.duration, RenewDeadline: e.duration * 2 / 3, RetryPeriod: e.duration / 15,
		Callbacks: leaderelection.LeaderCallbacks{
			OnStartedLeading: func(term context.Context) { won <- term },
			OnStoppedLeading: func() {},
		},
	})
	if err != nil {
		return err
	}
	// The Lease is renewed beyond the end of ctx, for as long as the last steps take.
	renewing, stopRenewing := context.WithCancel(context.WithoutCancel(ctx))
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		election.Run(logr.NewContextWithSlogLogger(renewing, slog.New(errorsOnly{e.log.Handler()})))
	}()
	defer func() {
		stopRenewing()
		<-ended
	}()

	e.log.Info("standing by", "lease", e.lock.Describe(), "identity", e.lock.Identity())
	select {
	case term := <-won:
		e.log.Info("leading", "lease", e.lock.Describe())
		lead(term, ctx.Done())
		if term.Err() != nil {
			e.log.Error("leadership lost: the running steps were abandoned for the next leader")
		}
	case <-ctx.Done():
	}
	return nil
}

// resign frees the Lease, so that the next leader need not wait it out. client-go can do that
// too, but then delays the news of a lost Lease by an attempt to free it.
func (e *elector) resign() {
	ctx, cancel := context.WithTimeout(context.Background(), 3*time.Second)
	defer cancel()
	record, _, err := e.lock.Get(ctx)
	if err != nil || record.HolderIdentity != e.lock.Identity() {
		return
	}
	record.HolderIdentity = ""
	if err := e.lock.Update(ctx, *record); err != nil {
		e.log.Warn("the Lease was not freed, and will expire", "error", err)
	}
}

// errorsOnly drops client-go's own account of an election.
type errorsOnly struct {
	slog.Handler
}

func (errorsOnly) Enabled(_ context.Context, level slog.Level) bool { return level >= slog.LevelError }
