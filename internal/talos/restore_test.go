package talos

import (
	"bytes"
	"crypto/aes"
	"encoding/base64"
	"fmt"
	"slices"
	"strings"
	"testing"

	"k8s.io/apiserver/pkg/storage/value"
	aestransformer "k8s.io/apiserver/pkg/storage/value/encrypt/aes"
	"k8s.io/apiserver/pkg/storage/value/encrypt/secretbox"

	"github.com/gitopsctl/gitopsctl/internal/datastore"
	"github.com/gitopsctl/gitopsctl/internal/datastore/datastoretest"
	"github.com/gitopsctl/gitopsctl/internal/driver"
	"github.com/gitopsctl/gitopsctl/internal/talos/talosdoc"
	"github.com/gitopsctl/gitopsctl/internal/version"
)

const (
	someObject = "k8s\x00 the fields of an object"
	someSecret = secretsPrefix + "default/db"
)

var otherKey = base64.StdEncoding.EncodeToString(bytes.Repeat([]byte("o"), 32))

// encrypted stores a value with the API server's own code.
func encrypted(t *testing.T, key, provider, name, secret string) datastoretest.Write {
	raw, err := base64.StdEncoding.DecodeString(secret)
	must(t, err)
	block, err := aes.NewCipher(raw)
	must(t, err)
	transformer, err := aestransformer.NewGCMTransformer(block)
	must(t, err)
	switch provider {
	case "secretbox":
		transformer = secretbox.NewSecretboxTransformer([32]byte(raw))
	case "aescbc":
		transformer = aestransformer.NewCBCTransformer(block)
	}
	data, err := transformer.TransformToStorage(t.Context(), []byte(someObject), value.DefaultContext(key))
	must(t, err)
	return datastoretest.Write{Key: key, Value: fmt.Sprintf("k8s:enc:%s:v1:%s:%s", provider, name, data)}
}

func opened(t *testing.T, content []byte) driver.Snapshot {
	data, err := datastore.Open(t.TempDir(), bytes.NewReader(content))
	must(t, err)
	t.Cleanup(func() { _ = data.Close() })
	return driver.Snapshot{Name: "monday", Data: data}
}

func blockersOf(p driver.Proposal) (text string) {
	for _, b := range p.Blockers {
		text += fmt.Sprintf("%s final=%t: %s\n", b.Name, b.Final, b.Message)
	}
	return text
}

func TestASnapshotIsHeldAgainstTheSpecsKeys(t *testing.T) {
	ownKey := between(t, onOldContract, onOldContract).nodes[0].rendered.text("cluster.secretboxEncryptionSecret")
	withAESCBC := strings.Replace(onOldContract, "}", ", secrets: with-aescbc.yaml}", 1)
	providers := func(resource, list string) string {
		return onNewContract + withDocument(talosdoc.EncryptionKind,
			"config: {resources: [{resources: ["+resource+"], providers: ["+list+"]}]}")
	}
	gcm := "{aesgcm: {keys: [{name: a, secret: '" + ownKey + "'}, {name: b, secret: '" + otherKey + "'}]}}"
	plain := datastoretest.Write{Key: someSecret + "-old", Value: someObject}
	own := encrypted(t, someSecret, "secretbox", "key2", ownKey)
	type writes = []datastoretest.Write
	const unreadable = "snapshot-secrets final=true: the spec cannot read monday: "
	for name, c := range map[string]struct {
		spec   string
		writes writes
		want   string
	}{
		"its own key":           {onOldContract, writes{own, plain}, ""},
		"its own key, at v1.14": {onNewContract, writes{own, plain}, ""},
		"the fallback is patched": {
			providers("secrets", gcm), writes{plain}, unreadable + "it has no identity",
		},
		"another key": {
			onOldContract, writes{encrypted(t, someSecret, "secretbox", "key2", otherKey)},
			unreadable + `its secretbox key "key2" is not the one`,
		},
		"its key under another name": {
			onOldContract, writes{encrypted(t, someSecret, "secretbox", "key1", ownKey)},
			unreadable + `it has no secretbox key named "key1"`,
		},
		"aescbc": {withAESCBC, writes{encrypted(t, someSecret, "aescbc", "key1", aescbcKey)}, ""},
		"another aescbc key": {
			withAESCBC, writes{encrypted(t, someSecret, "aescbc", "key1", otherKey)},
			unreadable + `its aescbc key "key1" is not`,
		},
		"aesgcm": {
			providers("secrets", gcm), writes{encrypted(t, someSecret, "aesgcm", "b", otherKey)}, "",
		},
		"a key for other resources": {
			providers("configmaps", gcm), writes{encrypted(t, someSecret, "aesgcm", "b", otherKey)},
			unreadable + `it has no aesgcm key named "b"`,
		},
		"other resources": {
			onOldContract, writes{own, encrypted(t, "/registry/configmaps/a/b", "aesgcm", "b", otherKey)},
			unreadable + `it has no aesgcm key named "b", which encrypts objects`,
		},
		"a Secret that was deleted": {
			onOldContract,
			writes{own, encrypted(t, someSecret+"2", "aesgcm", "b", otherKey), {Key: someSecret + "2"}},
			"",
		},
		"a value that is cut": {
			onOldContract, writes{{Key: someSecret, Value: own.Value[:30]}}, unreadable + "its secretbox",
		},
		"K3s": {
			onOldContract, writes{plain, {Key: "/bootstrap/0123456789ab", Value: "sealed"}},
			"foreign-snapshot final=true: monday is of a K3s cluster",
		},
		"no Kubernetes": {onOldContract, writes{{Key: "/app", Value: "a"}}, "foreign-snapshot final=false"},
		"another cluster without a key": {
			onOldContract,
			writes{{Key: tokensPrefix + "a", Value: someObject}, {Key: publishedCAKey, Value: "other"}},
			"foreign-snapshot final=false: monday has another Kubernetes CA",
		},
	} {
		got := blockersOf(between(t, c.spec, c.spec).CheckSnapshot(opened(t, datastoretest.Etcd(t, c.writes...))))
		if !strings.HasPrefix(got, c.want) || (got == "") != (c.want == "") || strings.Contains(got, ownKey) {
			t.Errorf("%s: want %q, got %q", name, c.want, got)
		}
	}
	got := blockersOf(between(t, onOldContract, onOldContract).CheckSnapshot(opened(t, datastoretest.SQLite(t, plain))))
	if !strings.HasPrefix(got, "foreign-snapshot final=true") {
		t.Errorf("SQLite: got %q", got)
	}
}

func TestEachSecretHasItsOwnDigest(t *testing.T) {
	o := between(t, onOldContract, onNewContract)
	config := o.readings[0].stored.active
	var names []string
	for _, secret := range o.Secrets() {
		names = append(names, secret.Name)
	}
	want := []string{"secretbox key key2", serviceAccountKey, tokenIssuer, kubernetesCA, clusterToken}
	if !slices.Equal(names, want) || !slices.Equal(o.Secrets(), o.readings[0].wanted.secrets()) {
		t.Fatalf("got %v, and under contract v1.14 %v", o.Secrets(), o.readings[0].wanted.secrets())
	}

	id, _ := config.bootstrapToken()
	key := config.text("cluster.secretboxEncryptionSecret")
	snapshotWith := func(id, ca string) driver.Snapshot {
		return opened(t, datastoretest.Etcd(t, encrypted(t, tokensPrefix+id, "secretbox", "key2", key),
			datastoretest.Write{Key: publishedCAKey, Value: "k8s\x00" + ca}))
	}
	wantWarnings := func(snapshot driver.Snapshot, names ...string) {
		t.Helper()
		p := o.CheckSnapshot(snapshot)
		about := func(warning, name string) bool { return strings.HasPrefix(warning, "the "+name+" has changed") }
		if !slices.EqualFunc(p.Warnings, names, about) || len(p.Blockers) > 0 {
			t.Errorf("want warnings of %v, got %v and %v", names, p.Warnings, p.Blockers)
		}
	}
	same := snapshotWith(id, config.pem("cluster.ca.crt"))
	wantWarnings(same)
	wantWarnings(snapshotWith("former", "a former CA"), kubernetesCA, clusterToken)
	for i := 1; i < len(want); i++ {
		same.Origin = &datastore.Origin{Secrets: o.Secrets()}
		same.Origin.Secrets[i].Digest = "former"
		wantWarnings(same, want[i])
	}
}

func TestEtcdStartsOnItsOwnDataOrTheMinorBefore(t *testing.T) {
	for _, c := range []struct {
		talos, stored string
		fits          bool
	}{
		{"v1.13.7", "3.6", true}, {"v1.14.0", "3.6", true}, {"v1.13.7", "", true},
		{"v1.13.7", "3.7", false}, {"v1.14.0", "3.5", false},
	} {
		runs := condition{mustParse(t, "machine: {}"), release{version: version.MustParse(c.talos)}}
		if got := etcdMisfit(runs, &datastore.Copy{StorageVersion: c.stored}); (got == "") != c.fits {
			t.Errorf("Talos %s on the data of etcd %q: got %q", c.talos, c.stored, got)
		}
	}
}

func TestTheMarkKeepsClearOfTheUsersKeys(t *testing.T) {
	const ours = notePrefix + `{"mark": "bWFyaw=="}`
	for _, c := range []struct {
		values map[string]string
		key    uint8
		mark   string
	}{
		{nil, 0x0e, ""},
		{map[string]string{"0x0e": `{"mark": "bWFyaw=="}`, "0x0d": ""}, 0x0c, ""},
		{map[string]string{"0x0c": ours}, 0x0c, "mark"},
		{map[string]string{"0x0a": ours}, 0x0e, ""},
		{map[string]string{"0x0c": "a", "0x0d": "b", "0x0e": "c"}, 0, ""},
	} {
		slot, err := findNote(c.values)
		if err != nil || slot.key != c.key || string(slot.Mark) != c.mark || slot.taken != (c.mark != "") {
			t.Errorf("%v: got %+v and %v", c.values, slot, err)
		}
	}
	if _, err := findNote(map[string]string{"0x0d": ours[:30]}); !strings.Contains(fmt.Sprint(err), "delete 0x0d") {
		t.Errorf("a damaged mark gives %v", err)
	}
}
