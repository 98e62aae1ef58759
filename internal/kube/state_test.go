package kube

import (
	"context"
	"errors"
	"reflect"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/fake"
	clienttesting "k8s.io/client-go/testing"
	"k8s.io/utils/ptr"
)

func withRecord(text string) *Client {
	return &Client{Typed: fake.NewSimpleClientset(&corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Namespace: Namespace, Name: stateName},
		Data:       map[string]string{recordKey: text},
	})}
}

// These texts are what users' clusters hold. Every later release must read them whole.
func TestFormatVersion1(t *testing.T) {
	record, err := withRecord(`{"version":1,"appliedRevision":"a","failedRevision":"f","nodes":{"cp1":"d"},
		"manifests":{"m":{"digest":"e","objects":[{"group":"apps","kind":"Deployment","namespace":"n","name":"x"}]}},
		"systemManifestsDue":true,"paused":"p","heldBy":"o/r#1"}`).Record(t.Context())
	wantRecord := Record{
		Version: 2, Installers: map[string]string{}, Installed: map[string]Installed{},
		AppliedRevision: "a", FailedRevision: "f", Nodes: map[string]string{"cp1": "d"},
		Manifests: map[string]Inventory{
			"m": {Digest: "e", Objects: []Object{{"apps", "Deployment", "n", "x"}}},
		},
		SystemManifestsDue: true, Paused: "p", HeldBy: "o/r#1",
	}
	if err != nil || !reflect.DeepEqual(record, wantRecord) {
		t.Errorf("record: %+v, %v", record, err)
	}

	mark, _, err := MarkOf(
		&corev1.Node{ObjectMeta: metav1.ObjectMeta{Annotations: map[string]string{"gitopsctl/step": `{"version":1,
		"action":"upgrade","boot":"b","before":"1","after":"2","staged":["s"],"trial":"t",
		"trialUntil":"2026-01-01T00:00:00Z","sent":"2026-01-01T00:00:00Z","cordoned":true,
		"undoing":"2026-01-01T00:00:00Z"}`}}})
	moment := time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)
	wantMark := Mark{
		Version: 1, Action: "upgrade", Boot: "b", Before: "1", After: "2", Staged: []string{"s"}, Trial: "t",
		TrialUntil: moment, Sent: moment, Cordoned: true, Undoing: moment,
	}
	if err != nil || !reflect.DeepEqual(mark, wantMark) {
		t.Errorf("mark: %+v, %v", mark, err)
	}
}

func TestNewerOrDamagedRecordIsNotRewritten(t *testing.T) {
	for _, text := range []string{`{"version":3}`, `{}`, `not JSON`} {
		if err := withRecord(text).UpdateRecord(t.Context(), func(*Record) error {
			return nil
		}); !errors.Is(err, ErrFormat) {
			t.Errorf("%s: got %v", text, err)
		}
	}
}

func acquire(ctx context.Context, c *Client, name string, lost func(error)) (*Lease, error) {
	return c.AcquireLease(ctx, name, func(string) {}, lost)
}

func TestLeaseOutlastsAnOutageButNotAnotherHolder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api := fake.NewSimpleClientset()
		var down, lost atomic.Bool
		api.PrependReactor("*", "*", func(clienttesting.Action) (bool, runtime.Object, error) {
			return down.Load(), nil, errors.New("connection refused")
		})
		c := &Client{Typed: api}
		lease, err := acquire(t.Context(), c, "first", func(error) { lost.Store(true) })
		if err != nil {
			t.Fatal(err)
		}
		defer lease.Release(t.Context())

		down.Store(true)
		time.Sleep(10*time.Minute + time.Second/10)
		down.Store(false)
		// The Lease looks long expired now, and its holder lives.
		if _, err := acquire(t.Context(), c, "second", nil); !errors.As(err, new(*HeldError)) || lost.Load() {
			t.Fatalf("after an outage a second run got %v, and lost is %t", err, lost.Load())
		}

		leases := api.CoordinationV1().Leases(Namespace)
		stolen, _ := leases.Get(t.Context(), stateName, metav1.GetOptions{})
		stolen.Spec.HolderIdentity = ptr.To("third")
		_, _ = leases.Update(t.Context(), stolen, metav1.UpdateOptions{})
		time.Sleep(2 * renewEvery)
		if !lost.Load() {
			t.Error("the run went on under another's Lease")
		}
	})
}

func TestLeaseOfASilentHolderExpires(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		started := time.Now()
		c := &Client{Typed: fake.NewSimpleClientset(&coordinationv1.Lease{
			ObjectMeta: metav1.ObjectMeta{Namespace: Namespace, Name: stateName},
			Spec:       (&Lease{holder: "elsewhere"}).claim(),
		})}
		lease, err := acquire(t.Context(), c, "next", nil)
		if err != nil {
			t.Fatal(err)
		}
		defer lease.Release(t.Context())
		if waited := time.Since(started).Round(5 * time.Second); waited != time.Minute {
			t.Errorf("took the Lease after %s of virtual time, want a minute", waited)
		}
	})
}
