package kube

import (
	"bytes"
	"compress/gzip"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/fake"

	"github.com/gitopsctl/gitopsctl/internal/plan"
	"github.com/gitopsctl/gitopsctl/internal/plan/runlog"
)

func runSecret(label, text string) *corev1.Secret {
	var packed bytes.Buffer
	writer := gzip.NewWriter(&packed)
	_, _ = writer.Write([]byte(text))
	_ = writer.Close()
	return &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: "kube-system", Name: "gitopsctl-run-" + label[:8],
			Labels: map[string]string{"gitopsctl/run": label},
		},
		Data: map[string][]byte{"run.json.gz": packed.Bytes()},
	}
}

func mustRuns(t *testing.T, client *Client) plan.Runs {
	t.Helper()
	runs, err := client.Runs(t.Context(), nil)
	if err != nil {
		t.Fatal(err)
	}
	return runs
}

func mustPut(t *testing.T, client *Client, run StoredRun) int {
	t.Helper()
	size, err := client.PutRun(t.Context(), run)
	if err != nil {
		t.Fatal(err)
	}
	return size
}

func numberedRun(i int, result plan.RunResult) plan.Run {
	return plan.Run{
		ID: fmt.Sprintf("%08x", i), Started: time.Unix(int64(1e9+i), 0), Result: result,
		Steps: []plan.RunStep{{Outcome: plan.Done}},
	}
}

func noise(size int) string {
	var text strings.Builder
	for text.Len() < size {
		text.WriteString(rand.Text())
	}
	return text.String()
}

func TestStoredRun(t *testing.T) {
	text := storedText(t, "v3/run.json")
	client := &Client{Typed: fake.NewSimpleClientset(
		runSecret("5f3a9c01-ended", text),
		runSecret("00000002-ended", strings.Replace(text, `"version": 1`, `"version": 2`, 1)),
		runSecret("00000003-ended", strings.Replace(text, "5f3a9c01", "../../up", 1)),
	)}
	if err := client.TidyRuns(t.Context(), runlog.CutOff); err != nil {
		t.Fatal(err)
	}
	runs := mustRuns(t, client)
	if len(runs.List) != 1 || len(runs.Skipped) != 2 || !strings.Contains(fmt.Sprint(runs.Skipped), "version 2") {
		t.Fatalf("got %+v", runs)
	}
	run := runs.List[0]
	got := fmt.Sprint(run.By, run.Commit.Subject, run.Result, run.Finished.Sub(run.Started), run.Steps[0].Outcome,
		run.Steps[0].Stage, run.Failures[0].Unwell[0].Log, run.Failures[0].Aftermath.Fate, len(run.Events))
	if want := "{comment ann acme/fleet#7}Tune the kubeletfailed1m30sfailedsettle[unknown flag]undone1"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestTheHistoryIsBoundedInCountAndSize(t *testing.T) {
	for logSize, want := range map[int][2]int{0: {50, 50}, 300 << 10: {16, 25}} {
		client := &Client{Typed: fake.NewSimpleClientset()}
		failures := []plan.Failure{{Unwell: []plan.Component{{Log: []string{noise(logSize)}}}}}
		last := want[1] + 3
		for i := range last + 1 {
			run := numberedRun(i, plan.RunFailed)
			run.Failures = failures
			mustPut(t, client, StoredRun{Run: run})
		}
		if err := client.TidyRuns(t.Context(), runlog.CutOff); err != nil {
			t.Fatal(err)
		}
		runs := mustRuns(t, client).List
		if len(runs) < want[0] || len(runs) > want[1] || runs[0].ID != numberedRun(last, "").ID {
			t.Errorf("with logs of %d bytes, %d runs are kept, and the newest is %s", logSize, len(runs), runs[0].ID)
		}
	}
}

func TestAHugeRunKeepsItsOutcomesAndItsFirstReport(t *testing.T) {
	run := numberedRun(1, plan.RunFailed)
	for i := range 3000 {
		run.Steps = append(run.Steps, plan.RunStep{
			Action: plan.Upgrade, Target: fmt.Sprint("worker", i/3), Outcome: plan.Done, Summary: noise(200),
		})
	}
	for range 100 {
		run.Failures = append(run.Failures, plan.Failure{Unwell: []plan.Component{{Log: []string{noise(20000)}}}})
	}
	client := &Client{Typed: fake.NewSimpleClientset()}
	size := mustPut(t, client, StoredRun{Run: run})
	got := mustRuns(t, client).List[0]
	if size > maxRunSize || got.Count(plan.Done) != 3001 || len(got.Failures[0].Unwell[0].Log[0]) < 20000 {
		t.Errorf("%d bytes hold %d steps that are done, and %d reports", size, got.Count(plan.Done), len(got.Failures))
	}
	if run.Steps[1].Summary == "" || run.Failures[1].Unwell[0].Log == nil {
		t.Error("the caller's run was changed")
	}
}

func TestARunsEndIsNeverOverwritten(t *testing.T) {
	client := &Client{Typed: fake.NewSimpleClientset()}
	running := numberedRun(1, plan.RunRunning)
	lost := runlog.CutOff(running)
	for _, run := range []plan.Run{lost, numberedRun(1, plan.RunFailed), running, lost} {
		mustPut(t, client, StoredRun{Run: run})
	}
	if got := mustRuns(t, client).List; len(got) != 1 || got[0].Result != plan.RunFailed {
		t.Errorf("got %+v", got)
	}
}

func TestTheLeaseTellsWhetherARunLives(t *testing.T) {
	t.Setenv("TMPDIR", t.TempDir())
	asleep, dead := newWitness(), rand.Text()
	defer asleep.close()
	if err := os.WriteFile(witnessPath(dead), nil, 0o600); err != nil {
		t.Fatal(err)
	}
	for name, c := range map[string]struct {
		id, otherHolder string
		silent          time.Duration
		renews          bool
		want            plan.RunResult
	}{
		"renewed":                   {want: plan.RunRunning},
		"another has the Lease":     {otherHolder: "another", want: plan.RunInterrupted},
		"expired":                   {silent: time.Hour, want: plan.RunInterrupted},
		"the API has just returned": {silent: time.Hour, renews: true, want: plan.RunRunning},
		"suspended on this machine": {id: asleep.id, silent: time.Hour, want: plan.RunRunning},
		"killed on this machine":    {id: dead, want: plan.RunInterrupted},
	} {
		synctest.Test(t, func(t *testing.T) {
			holder := "laptop " + c.id
			lease := &coordinationv1.Lease{
				ObjectMeta: metav1.ObjectMeta{Namespace: Namespace, Name: stateName},
				Spec: coordinationv1.LeaseSpec{
					HolderIdentity: new(holder + c.otherHolder),
					RenewTime:      new(metav1.NewMicroTime(time.Now().Add(-c.silent))),
				},
			}
			client := &Client{Typed: fake.NewSimpleClientset(lease)}
			mustPut(t, client, StoredRun{Holder: holder, Run: numberedRun(1, plan.RunRunning)})
			if c.renews {
				time.AfterFunc(renewEvery, func() {
					lease.Spec.RenewTime.Time = lease.Spec.RenewTime.Add(time.Second)
					leases := client.Typed.CoordinationV1().Leases(Namespace)
					_, _ = leases.Update(t.Context(), lease, metav1.UpdateOptions{})
				})
			}
			if got := mustRuns(t, client).List[0].Result; got != c.want {
				t.Errorf("%s: the run is %s", name, got)
			}
		})
	}
	if _, err := os.Stat(witnessPath(dead)); errors.Is(err, os.ErrNotExist) {
		t.Error("a reader took away the proof by which the next run gets the Lease at once")
	}
}
