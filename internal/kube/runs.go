package kube

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/gitopsctl/gitopsctl/internal/plan"
	"github.com/gitopsctl/gitopsctl/internal/plan/runlog"
)

// Each run is a Secret, since its masked logs are not for everyone who may read the cluster.
const (
	// RunPrefix and a run's ID name its Secret.
	RunPrefix = "gitopsctl-run-"
	// RunKey holds the StoredRun.
	RunKey = "run.json.gz"
	// runLabel has the run's ID and its state, so that one request can leave out the runs that its sender has.
	runLabel = "gitopsctl/run"
	// maxHistorySize bounds all runs together.
	maxHistorySize = 4 << 20
)

func labelOf(run plan.Run) string {
	switch {
	case run.Result == plan.RunRunning:
		return run.ID + "-running"
	case run.Lost:
		return run.ID + "-lost"
	default:
		return run.ID + "-ended"
	}
}

// PutRun keeps a run, unless the cluster has more of it already. It returns the size of the record.
func (c *Client) PutRun(ctx context.Context, run StoredRun) (size int, _ error) {
	data, err := run.Encode()
	if err != nil {
		return 0, err
	}
	secrets, name := c.Typed.CoreV1().Secrets(Namespace), RunPrefix+run.Run.ID
	return len(data), untilUncontested(func() error {
		secret := &corev1.Secret{
			ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{runLabel: labelOf(run.Run)}},
			Data:       map[string][]byte{RunKey: data},
		}
		current, err := secrets.Get(ctx, name, metav1.GetOptions{})
		if apierrors.IsNotFound(err) {
			_, err = secrets.Create(ctx, secret, metav1.CreateOptions{})
			return err
		}
		if err != nil {
			return err
		}
		if kept, err := DecodeRun(current.Data[RunKey]); err == nil && runlog.Further(kept.Run, run.Run) {
			return nil
		}
		// With the version, a write that was given up cannot arrive after a later one.
		secret.ResourceVersion = current.ResourceVersion
		_, err = secrets.Update(ctx, secret, metav1.UpdateOptions{})
		return err
	})
}

// PutRun keeps the run that holds the Lease.
func (l *Lease) PutRun(ctx context.Context, run plan.Run) (size int, _ error) {
	return l.client.PutRun(ctx, StoredRun{Holder: l.holder, Run: run})
}

// Client is the one with which the Lease was taken.
func (l *Lease) Client() *Client { return l.client }

// sizedRun is a run that was read.
type sizedRun struct {
	StoredRun
	size int
}

func (c *Client) listRuns(ctx context.Context, known []plan.Run) (runs []sizedRun, skipped []string, _ error) {
	var settled []string
	for _, run := range known {
		if runlog.IsID(run.ID) && run.Result != plan.RunRunning {
			settled = append(settled, labelOf(run))
		}
	}
	selector := runLabel
	if len(settled) > 0 {
		selector += "," + runLabel + " notin (" + strings.Join(settled, ",") + ")"
	}
	list, err := c.Typed.CoreV1().Secrets(Namespace).List(ctx, metav1.ListOptions{LabelSelector: selector})
	if err != nil {
		return nil, nil, err
	}
	for _, secret := range list.Items {
		if stored, err := DecodeRun(secret.Data[RunKey]); err != nil {
			skipped = append(skipped, fmt.Sprintf("the Secret %s/%s: %v", Namespace, secret.Name, err))
		} else {
			runs = append(runs, sizedRun{stored, len(secret.Data[RunKey])})
		}
	}
	return runs, skipped, nil
}

// Runs reads the runs that are kept, but for those of the known ones that have ended. One whose process is gone
// comes as cut off. It only reads.
func (c *Client) Runs(ctx context.Context, known []plan.Run) (plan.Runs, error) {
	stored, skipped, err := c.listRuns(ctx, known)
	if err != nil {
		return plan.Runs{}, err
	}
	runs := make([]plan.Run, len(stored))
	for i, s := range stored {
		if runs[i] = s.Run; s.Run.Result == plan.RunRunning {
			seenSilent := slices.ContainsFunc(known, func(k plan.Run) bool { return k.Lost && runlog.Same(k, s.Run) })
			if runs[i], err = c.runNow(ctx, s.StoredRun, seenSilent); err != nil {
				return plan.Runs{}, err
			}
		}
	}
	return plan.Runs{List: runlog.Merged(runs), Skipped: skipped}, nil
}

// runNow returns what has become of a run whose record said that it runs.
func (c *Client) runNow(ctx context.Context, stored StoredRun, seenSilent bool) (plan.Run, error) {
	if lives, err := c.lives(ctx, stored.Holder, seenSilent); err != nil || lives {
		return stored.Run, err
	}
	// It may have ended since. A run writes its end before it frees the Lease.
	secret, err := c.Typed.CoreV1().Secrets(Namespace).Get(ctx, RunPrefix+stored.Run.ID, metav1.GetOptions{})
	if err != nil && !apierrors.IsNotFound(err) {
		return stored.Run, err
	}
	if err == nil {
		if now, err := DecodeRun(secret.Data[RunKey]); err == nil {
			stored = now
		}
	}
	if stored.Run.Result == plan.RunRunning {
		return runlog.CutOff(stored.Run), nil
	}
	return stored.Run, nil
}

// lives is false once a holder has lost the Lease, has died on this machine, or has let the Lease expire on another.
// A Lease that looks expired is watched for a while first: the API may have been away, or a clock may be wrong.
func (c *Client) lives(ctx context.Context, holder string, seenSilent bool) (bool, error) {
	var first *metav1.MicroTime
	for until := time.Now().Add(leaseSilence); ; {
		lease, err := c.Typed.CoordinationV1().Leases(Namespace).Get(ctx, stateName, metav1.GetOptions{})
		if apierrors.IsNotFound(err) {
			return false, nil
		}
		if err != nil {
			return false, err
		}
		renewed := lease.Spec.RenewTime
		lives, here := askWitness(witnessOf(holder))
		switch {
		case ptr.Deref(lease.Spec.HolderIdentity, "") != holder, renewed == nil:
			return false, nil
		case here:
			return lives, nil
		case time.Since(renewed.Time) < leaseDuration, first != nil && !first.Equal(renewed):
			return true, nil
		case seenSilent, !time.Now().Before(until):
			return false, nil
		}
		first = renewed
		if err := sleep(ctx, renewEvery/4); err != nil {
			return false, err
		}
	}
}

// TidyRuns deletes the runs that the history no longer keeps. Before that, settle may give a run that is still said to
// be running its end. What cannot be read is left alone, since a newer release may have written it.
func (c *Client) TidyRuns(ctx context.Context, settle func(plan.Run) plan.Run) error {
	stored, _, err := c.listRuns(ctx, nil)
	if err != nil {
		return err
	}
	runs, sizes := make([]plan.Run, len(stored)), map[string]int{}
	for i, s := range stored {
		if runs[i], sizes[s.Run.ID] = s.Run, s.size; s.Run.Result != plan.RunRunning {
			continue
		}
		if runs[i] = settle(s.Run); runs[i].Result != plan.RunRunning {
			if _, err := c.PutRun(ctx, StoredRun{Run: runs[i]}); err != nil {
				return err
			}
		}
	}
	total, kept := 0, map[string]bool{}
	for _, run := range runlog.Kept(runlog.Merged(runs)) {
		total += sizes[run.ID]
		kept[run.ID] = total <= maxHistorySize
	}
	for _, run := range runs {
		if kept[run.ID] || run.Result == plan.RunRunning {
			continue
		}
		err := c.Typed.CoreV1().Secrets(Namespace).Delete(ctx, RunPrefix+run.ID, metav1.DeleteOptions{})
		if err != nil && !apierrors.IsNotFound(err) {
			return err
		}
	}
	return nil
}
