package addons

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gitopsctl/gitopsctl/internal/addons/cilium"
	"github.com/gitopsctl/gitopsctl/internal/driver"
	"github.com/gitopsctl/gitopsctl/internal/kube"
	"github.com/gitopsctl/gitopsctl/internal/plan"
)

const keptJobs = 5

// runCilium brings the release to the goal, with a Job if it takes one, and awaits the rollout.
// repair runs the Job although the release already is the goal.
func (p *planner) runCilium(ctx context.Context, in session, planned ciliumState, goal ciliumGoal, repair bool) error {
	if err := in.record(ctx, func(all inventories) { p.beginCilium(all, planned, goal) }); err != nil {
		return err
	}
	live, err := p.awaitOtherJobs(ctx, in)
	if err != nil {
		return err
	}
	if live.pending() {
		return fmt.Errorf("revision %d of the Helm release cilium is %s: plan again for the way out",
			live.newest.Revision, live.newest.Status)
	}
	if repair || !goal.releasedAs(live.newest) {
		if err := p.runJob(ctx, in, goal, live); err != nil {
			return err
		}
	}
	if err := in.awaitRollout(ctx, goal); err != nil {
		return err
	}
	in.removeOldJobs(ctx, live.jobs)
	return in.record(ctx, func(all inventories) { all.setDigest(ciliumEntry, p.view.Key(goal.digest())) })
}

// awaitOtherJobs keeps us from racing a killed run's Job, or the one that Talos creates in a new cluster.
func (p *planner) awaitOtherJobs(ctx context.Context, in session) (live ciliumState, err error) {
	fromTalos := p.view.Founding && p.cluster.Talos != nil
	waitedFor := ""
	err = in.await(ctx, func(ctx context.Context, k *kube.Client) (awaiting string, err error) {
		if live, err = readCilium(ctx, k); err != nil {
			return "", err
		}
		if fromTalos && live.newest == nil && len(live.jobs) == 0 {
			return "Talos to create the Job " + cilium.BootstrapName, nil
		}
		if waitedFor = live.busy(); waitedFor != "" {
			return "the Job " + waitedFor + " to finish", nil
		}
		return "", nil
	})
	if err != nil && waitedFor != "" {
		err = fmt.Errorf("%w\nif it cannot finish, run \"kubectl -n %s delete job %s\" and apply again",
			in.explained(ctx, err, waitedFor), cilium.Namespace, waitedFor)
	}
	return live, err
}

func (p *planner) runJob(ctx context.Context, in session, goal ciliumGoal, live ciliumState) error {
	verb := cilium.Upgrade
	if live.newest == nil {
		verb = cilium.Install
	}
	// The hash is keyed, as the values may hold secrets, and hashed again to fit a name.
	hash := plan.Digest(p.view.Key(goal.digest()), cilium.CLIImage(p.cluster))[:10]
	name := nextName(fmt.Sprintf("cilium-%s-%s-", verb, hash), live.jobs)
	installer, err := cilium.NewInstaller(p.cluster, name, verb)
	if err != nil {
		return err
	}
	// A Job that can never start, as with a wrong image, must not hold up the next one for good.
	installer.Job.Spec.ActiveDeadlineSeconds = new(int64((in.timeout + time.Minute).Seconds()))
	in.run.Say(fmt.Sprintf("running cilium %s in the Job %s/%s", verb, cilium.Namespace, name))
	err = in.retry(ctx, func(ctx context.Context, k *kube.Client) error { return create(ctx, k, installer) })
	if err != nil {
		return fmt.Errorf("create the Job %s: %w", name, err)
	}
	err = in.await(ctx, func(ctx context.Context, k *kube.Client) (string, error) {
		job, err := k.Typed.BatchV1().Jobs(cilium.Namespace).Get(ctx, name, metav1.GetOptions{})
		switch {
		case err != nil:
			return "", err
		case jobOutcome(job) == batchv1.JobFailed:
			return "", fmt.Errorf("the Job %s/%s failed", cilium.Namespace, name)
		case jobOutcome(job) == "":
			return "the Job " + name + " to finish", nil
		}
		return "", nil
	})
	if err != nil {
		return in.explained(ctx, err, name)
	}
	return nil
}

// nextName numbers the attempts, since a finished Job never runs again.
func nextName(prefix string, jobs []batchv1.Job) string {
	last := 0
	for _, job := range jobs {
		if attempt, err := strconv.Atoi(strings.TrimPrefix(job.Name, prefix)); err == nil {
			last = max(last, attempt)
		}
	}
	return prefix + strconv.Itoa(last+1)
}

// create may be repeated: whatever exists under these names has this content.
func create(ctx context.Context, k *kube.Client, installer *cilium.Installer) error {
	core, options := k.Typed.CoreV1(), metav1.CreateOptions{FieldManager: kube.FieldManager}
	failed := func(_ any, err error) error {
		if apierrors.IsAlreadyExists(err) {
			return nil
		}
		return err
	}
	if err := failed(core.ServiceAccounts(cilium.Namespace).Create(ctx, installer.Account, options)); err != nil {
		return err
	}
	if err := failed(k.Typed.RbacV1().ClusterRoleBindings().Create(ctx, installer.Binding, options)); err != nil {
		return err
	}
	if err := failed(core.Secrets(cilium.Namespace).Create(ctx, installer.Secret, options)); err != nil {
		return err
	}
	return failed(k.Typed.BatchV1().Jobs(cilium.Namespace).Create(ctx, installer.Job, options))
}

// jobOutcome is empty until the Job has finished.
func jobOutcome(job *batchv1.Job) batchv1.JobConditionType {
	for _, condition := range job.Status.Conditions {
		final := condition.Type == batchv1.JobComplete || condition.Type == batchv1.JobFailed
		if final && condition.Status == corev1.ConditionTrue {
			return condition.Type
		}
	}
	return ""
}

// explained adds what a Job's last Pod has to say to an error, but not to its text.
func (s session) explained(ctx context.Context, failure error, job string) error {
	k, err := s.run.Kube(ctx)
	if err != nil {
		return failure
	}
	list, err := k.Typed.CoreV1().Pods(cilium.Namespace).List(ctx, metav1.ListOptions{LabelSelector: "job-name=" + job})
	switch {
	case err != nil:
		return failure
	case len(list.Items) == 0:
		return fmt.Errorf("%w; it has no Pod", failure)
	}
	return &driver.ExplainedError{Err: failure, By: describePod(ctx, k, newest(list.Items))}
}

// removeOldJobs only tidies, so it fails nothing. The bootstrap Job stays, or Talos would create it again.
func (s session) removeOldJobs(ctx context.Context, jobs []batchv1.Job) {
	k, err := s.run.Kube(ctx)
	if err != nil {
		return
	}
	jobs = slices.DeleteFunc(slices.Clone(jobs), func(job batchv1.Job) bool { return job.Name == cilium.BootstrapName })
	slices.SortFunc(jobs, func(a, b batchv1.Job) int { return b.CreationTimestamp.Compare(a.CreationTimestamp.Time) })
	options := metav1.DeleteOptions{PropagationPolicy: new(metav1.DeletePropagationBackground)}
	for _, job := range jobs[min(len(jobs), keptJobs-1):] {
		err := k.Typed.CoreV1().Secrets(cilium.Namespace).Delete(ctx, job.Name, options)
		if err == nil || apierrors.IsNotFound(err) {
			_ = k.Typed.BatchV1().Jobs(cilium.Namespace).Delete(ctx, job.Name, options)
		}
	}
}
