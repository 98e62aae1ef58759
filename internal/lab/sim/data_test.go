package sim

import (
	"bytes"
	"context"
	"crypto/sha256"
	"crypto/x509/pkix"
	"errors"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/gitopsctl/gitopsctl/internal/kube"
	"github.com/gitopsctl/gitopsctl/internal/lab/fakekube"
)

var secretboxKey = bytes.Repeat([]byte("k"), 32)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestFakeData(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api := fakekube.New()
		data := must(NewFakeData(api))
		data.Secretbox = secretboxKey
		c := NewCluster(Options{Events: &Events{}, Kube: api.Client(nil), Data: data, Heartbeat: time.Second})
		defer c.Close()
		c.SetAPIServer("cp1", "127.0.0.11:6443")
		goBack(t, c, nil)
	})
}

func TestRealServers(t *testing.T) {
	subnet, ca := must(NewSubnet()), must(NewCA("first"))
	defer subnet.Close()
	server := must(startKubernetes(t.Context(), t.TempDir(), subnet, ca, true, secretboxKey))
	defer server.Close()
	client := must(kube.Connect(kube.Access{
		Servers: []string{server.Config.Host}, CA: ca.Cert, Certificate: server.Admin.TLS,
	}))
	c := NewCluster(Options{
		Events: &Events{}, Kube: client, Server: server, Data: server, CA: ca, Backend: server.Address,
		VIP: subnet.Address(10), Heartbeat: time.Second,
	})
	defer c.Close()
	c.SetAPIServer("cp1", subnet.Address(11)+":6443")

	t.Run("trust", func(t *testing.T) { changeTrust(t, c) })
	t.Run("data", func(t *testing.T) {
		// The real programs must take what the fake writes, or the fake proves nothing.
		goBack(t, c, func(snapshot []byte) []byte {
			keys, revision, err := ReadSnapshot(snapshot, false)
			check(t, err)
			fake := must(NewFakeData(fakekube.New()))
			fake.Secretbox = secretboxKey
			const secret = secretsFolder + "default/first"
			check(t, fake.replace(map[string][]byte{secret: keys[secret]}))
			must(fake.api.Client(nil).Typed.CoreV1().Secrets("default").Get(t.Context(), "first", metav1.GetOptions{}))
			keys[secret] = must(fake.Keys(t.Context(), secret))[secret]
			var rewritten bytes.Buffer
			check(t, WriteSnapshot(&rewritten, keys, revision))
			return rewritten.Bytes()
		})
	})
}

// goBack loses a cluster's data and brings it back, in each way. rewrite, if set, makes another snapshot of one.
func goBack(t *testing.T, c *Cluster, rewrite func([]byte) []byte) {
	ctx, cancel := context.WithTimeout(t.Context(), 5*time.Minute)
	defer cancel()
	api := c.Kube.Typed.CoreV1()
	plant := func(name string) {
		secret := &corev1.Secret{StringData: map[string]string{"a": "hunter2"}}
		secret.Name = name
		must(api.Secrets("default").Create(ctx, secret, metav1.CreateOptions{}))
		check(t, c.PutKey(ctx, "/bootstrap/"+name, []byte(name)))
	}
	// A kubelet that starts proves that the controllers follow the data.
	state := func() (names []string, uid string) {
		boot := time.Now()
		c.SetKubelet("cp1", Kubelet{Started: boot, Host: "127.0.0.11", BootID: boot.String(), BuiltInCNI: true})
		check(t, c.Await(ctx, func() bool { return c.NodeReady("cp1") }))
		for _, secret := range must(api.Secrets("default").List(ctx, metav1.ListOptions{})).Items {
			names = append(names, secret.Name+"="+string(secret.Data["a"]))
		}
		for _, value := range must(c.Keys(ctx, "/bootstrap/")) {
			names = append(names, string(value))
		}
		slices.Sort(names)
		return names, string(must(api.Namespaces().Get(ctx, "kube-system", metav1.GetOptions{})).UID)
	}
	plant("first")
	check(t, c.PutKey(ctx, "/bootstrap/gone", []byte("gone")))
	check(t, c.DeleteKey(ctx, "/bootstrap/gone"))
	_, first := state()
	var saved bytes.Buffer
	check(t, c.Snapshot(ctx, &saved))
	snapshot, keys := saved.Bytes(), must(c.Keys(ctx, ""))
	if bytes.Contains(snapshot, []byte("hunter2")) || !bytes.Contains(snapshot, []byte("k8s:enc:secretbox:v1:key2:")) {
		t.Error("the snapshot's Secret is not encrypted as on Talos")
	}
	bare := snapshot[:len(snapshot)-sha256.Size]
	for reason, bad := range map[string][]byte{
		"missing hash": bare, "expected sha256": slices.Concat(bare, make([]byte, sha256.Size)),
	} {
		if err := c.RestoreData(ctx, "cp1", bad, false); err == nil || !strings.Contains(err.Error(), reason) {
			t.Errorf("want %q, got %v", reason, err)
		}
	}

	check(t, c.EraseData(ctx, "cp1"))
	if names, uid := state(); names != nil || uid == first {
		t.Errorf("the erased cluster has %v, and the UID %s of %s", names, uid, first)
	}
	ways := map[string]func() error{
		"snapshot": func() error { return c.RestoreData(ctx, "cp1", snapshot, false) },
		"keys":     func() error { return c.ImportData(ctx, "cp1", keys) },
		"bare database": func() error {
			if rewrite != nil {
				rewritten := rewrite(snapshot)
				bare = rewritten[:len(rewritten)-sha256.Size]
			}
			return c.RestoreData(ctx, "cp1", bare, true)
		},
	}
	for way, restore := range ways {
		plant("later")
		check(t, restore())
		if names, uid := state(); !slices.Equal(names, []string{"first", "first=hunter2"}) || uid != first {
			t.Errorf("from the %s come %v, and the UID %s for %s", way, names, uid, first)
		}
	}
	if history := c.Events.All(); history.Count(EventDataErased) != 1 || history.Count(EventDataRestored) != 3 {
		t.Errorf("the events are:\n%s", history)
	}
}

// changeTrust walks a rotation. What Admits says must be what a real client meets, at the node and at the VIP.
func changeTrust(t *testing.T, c *Cluster) {
	old, next := c.CA, must(NewCA("next"))
	both := slices.Concat(old.Cert, next.Cert)
	type visitor struct {
		roots, certificate []byte
		client             *kube.Client
	}
	var visitors []visitor
	for i, v := range []struct {
		roots  []byte
		issuer KeyPair
	}{{old.Cert, old}, {both, old}, {both, next}, {next.Cert, next}} {
		pair := must(v.issuer.Issue(pkix.Name{CommonName: "someone", Organization: []string{"system:masters"}}))
		server := []string{c.VIP + ":6443", c.apiServers["cp1"]}[i%2]
		access := kube.Access{Servers: []string{"https://" + server}, CA: v.roots, Certificate: pair.TLS}
		visitors = append(visitors, visitor{v.roots, pair.Cert, must(kube.Connect(access))})
	}
	for phase, p := range []struct {
		trust Trust
		want  []error
	}{
		{Trust{Issuer: old, ClientCAs: old.Cert}, []error{nil, nil, ErrRefused, ErrUntrusted}},
		{Trust{Issuer: old, ClientCAs: both}, []error{nil, nil, nil, ErrUntrusted}},
		{Trust{Issuer: next, ClientCAs: both}, []error{ErrUntrusted, nil, nil, nil}},
		{Trust{Issuer: next, ClientCAs: next.Cert}, []error{ErrUntrusted, ErrRefused, nil, nil}},
	} {
		c.SetTrust("cp1", p.trust)
		for i, v := range visitors {
			// The first request may meet the connection that has just been dropped.
			_, _ = v.client.Nodes(t.Context())
			_, err := v.client.Nodes(t.Context())
			switch {
			case apierrors.IsUnauthorized(err):
				err = ErrRefused
			case err != nil && strings.Contains(err.Error(), "unknown authority"):
				err = ErrUntrusted
			}
			told := c.Admits("cp1", v.roots, v.certificate)
			if !errors.Is(err, p.want[i]) || !errors.Is(told, p.want[i]) {
				t.Errorf("phase %d, client %d: want %v, met %v, and was told %v", phase, i, p.want[i], err, told)
			}
		}
	}
	check(t, wait.PollUntilContextTimeout(t.Context(), 100*time.Millisecond, 2*time.Minute, true,
		func(ctx context.Context) (bool, error) {
			api := c.Kube.Typed.CoreV1()
			published, err := api.ConfigMaps("default").Get(ctx, "kube-root-ca.crt", metav1.GetOptions{})
			return err == nil && published.Data["ca.crt"] == string(next.Cert), nil
		}))
}
