package kube

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/retry"
	"k8s.io/utils/ptr"

	"github.com/gitopsctl/gitopsctl/internal/parallel"
)

const (
	leaseDuration = 60 * time.Second
	renewEvery    = 2 * time.Second
	// leaseSilence is how long a holder must be seen silent, whatever its clock wrote.
	leaseSilence = 5 * renewEvery
)

// HeldError names the run that holds the Lease.
type HeldError struct{ Holder string }

func (e *HeldError) Error() string { return "its holder is " + e.Holder }

// Lease is one run's right to change a cluster. Unlike client-go's leader election it
// outlasts an API outage, which a run causes itself: only another holder ends it.
type Lease struct {
	client  *Client
	holder  string
	witness *witness
	stop    context.CancelFunc
	stopped parallel.Group
	taken   time.Time
	// renewed is a renewal that the cluster is known to have stored, in microseconds.
	renewed atomic.Int64
}

// AcquireLease takes the Lease. It fails with a HeldError as soon as it sees a holder renew,
// and outwaits one that has gone silent. lost is called if the Lease cannot be kept.
func (c *Client) AcquireLease(
	ctx context.Context, name string, waiting func(holder string), lost func(error),
) (*Lease, error) {
	witness := newWitness()
	lease := &Lease{client: c, holder: name + " " + witness.id, witness: witness}
	if err := lease.take(ctx, waiting); err != nil {
		witness.close()
		return nil, err
	}
	lease.taken = time.Now()
	ctx, lease.stop = context.WithCancel(ctx)
	lease.stopped.Go(func() {
		if err := parallel.Try(func() error { return lease.keep(ctx) }); err != nil {
			lost(err)
		}
	})
	return lease, nil
}

// keep renews the Lease until ctx ends, or until another run has it.
func (l *Lease) keep(ctx context.Context) error {
	for sleep(ctx, renewEvery) == nil {
		if held, ok := errors.AsType[*HeldError](l.Renew(ctx)); ok {
			return held
		}
	}
	return nil
}

func (l *Lease) take(ctx context.Context, waiting func(holder string)) error {
	leases := l.client.Typed.CoordinationV1().Leases(Namespace)
	var first *coordinationv1.Lease
	var freeAt time.Time
	for {
		current, err := leases.Get(ctx, stateName, metav1.GetOptions{})
		holder := ""
		if err == nil {
			holder = ptr.Deref(current.Spec.HolderIdentity, "")
		}
		switch {
		case apierrors.IsNotFound(err):
			current = &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Name: stateName}, Spec: l.claim()}
			_, err = leases.Create(ctx, current, metav1.CreateOptions{})
		case err != nil:
		case holder == "" || holder == l.holder || diedHere(witnessOf(holder)):
			current.Spec = l.claim()
			_, err = leases.Update(ctx, current, metav1.UpdateOptions{})
		case first != nil && !first.Spec.RenewTime.Equal(current.Spec.RenewTime):
			return &HeldError{Holder: holder}
		case first != nil && !time.Now().Before(freeAt):
			current.Spec = l.claim()
			_, err = leases.Update(ctx, current, metav1.UpdateOptions{})
		default:
			if first == nil {
				first, freeAt = current, time.Now().Add(remaining(current))
				waiting(holder)
			}
			if err := sleep(ctx, renewEvery/4); err != nil {
				return err
			}
			continue
		}
		if !apierrors.IsConflict(err) && !apierrors.IsAlreadyExists(err) {
			return err
		}
	}
}

func remaining(lease *coordinationv1.Lease) time.Duration {
	duration := time.Duration(ptr.Deref(lease.Spec.LeaseDurationSeconds, 0)) * time.Second
	if lease.Spec.RenewTime != nil {
		duration = min(duration, time.Until(lease.Spec.RenewTime.Add(duration)))
	}
	return max(duration, leaseSilence)
}

func (l *Lease) claim() coordinationv1.LeaseSpec {
	now := metav1.NowMicro()
	return coordinationv1.LeaseSpec{
		HolderIdentity:       &l.holder,
		LeaseDurationSeconds: ptr.To(int32(leaseDuration / time.Second)),
		AcquireTime:          &now,
		RenewTime:            &now,
	}
}

// Renew proves that the Lease is still ours. It fails with a HeldError if it is not.
func (l *Lease) Renew(ctx context.Context) error {
	return l.update(ctx, func(spec *coordinationv1.LeaseSpec) { spec.RenewTime = ptr.To(metav1.NowMicro()) })
}

// Lapsing reports whether renewals have stopped coming through.
func (l *Lease) Lapsing() bool {
	return min(time.Since(l.taken), time.Since(time.UnixMicro(l.renewed.Load()))) > 2*renewEvery
}

// Release frees the Lease. If the API does not answer, the Lease expires by itself.
func (l *Lease) Release(ctx context.Context) {
	l.stop()
	l.stopped.Wait()
	_ = l.update(context.WithoutCancel(ctx), func(spec *coordinationv1.LeaseSpec) { spec.HolderIdentity = nil })
	l.witness.close()
}

func (l *Lease) update(ctx context.Context, change func(*coordinationv1.LeaseSpec)) error {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	leases := l.client.Typed.CoordinationV1().Leases(Namespace)
	return retry.RetryOnConflict(retry.DefaultBackoff, func() error {
		renewed := l.renewed.Load()
		current, err := leases.Get(ctx, stateName, metav1.GetOptions{})
		if apierrors.IsNotFound(err) {
			return &HeldError{Holder: "nobody, since it was deleted"}
		}
		if err != nil {
			return fmt.Errorf("read the Lease: %w", err)
		}
		if holder := ptr.Deref(current.Spec.HolderIdentity, "nobody, since another run freed it"); holder != l.holder {
			return &HeldError{Holder: holder}
		}
		// A snapshot that this very run took holds its Lease, and a restore brings that back.
		if current.Spec.RenewTime != nil && current.Spec.RenewTime.UnixMicro() < renewed {
			return &HeldError{Holder: "a restore, which has taken the cluster's data back"}
		}
		change(&current.Spec)
		stored, err := leases.Update(ctx, current, metav1.UpdateOptions{})
		if err == nil && stored.Spec.RenewTime != nil {
			l.renewed.Store(stored.Spec.RenewTime.UnixMicro())
		}
		return err
	})
}

func sleep(ctx context.Context, duration time.Duration) error {
	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-time.After(duration):
		return nil
	}
}
