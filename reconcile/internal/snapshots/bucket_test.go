package snapshots

import (
	"fmt"
	"net/http"
	"os"
	"path"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/minio/minio-go/v7"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/lab/s3server"
)

func specOf(server *s3server.Server, prefix string) clusters.S3 {
	return clusters.S3{
		Endpoint: server.Endpoint, Bucket: server.Bucket, Prefix: prefix,
		AccessKeyID: server.AccessKeyID, SecretAccessKey: server.SecretAccessKey,
	}
}

func storeWith(t testing.TB, spec clusters.S3, folder string, marks ...string) Store {
	store := newStore(t)
	var err error
	store.Bucket, err = NewBucket(spec, folder, marks)
	check(t, err)
	t.Cleanup(store.Bucket.Close)
	return store
}

// bucketTest has a prefix of its own on a server that all share.
type bucketTest struct {
	*s3server.Server
	spec clusters.S3
}

func TestBucket(t *testing.T) {
	server := s3server.Start(t)
	for name, test := range map[string]func(bucketTest, *testing.T){
		"another machine": bucketTest.anotherMachine, "neighbours": bucketTest.neighbours, "outage": bucketTest.outage,
		"refusals": bucketTest.refusals, "damage": bucketTest.damage, "parts": bucketTest.parts,
	} {
		server.Intercept(nil)
		t.Run(name, func(t *testing.T) { test(bucketTest{server, specOf(server, "my fleet/"+name)}, t) })
	}
}

func backUp(t *testing.T, store Store, value string, keep int, spare ...string) Entry {
	t.Helper()
	e := save(t, store, value)
	check(t, store.Upload(t.Context(), &e))
	tidy(t, store, e, keep, spare...)
	return e
}

func (b bucketTest) wantObjects(t *testing.T, want ...string) {
	t.Helper()
	var names []string
	for _, key := range b.Keys(t, b.spec.Prefix+"/") {
		names = append(names, path.Base(key))
	}
	slices.Sort(names)
	if slices.Sort(want); !slices.Equal(names, want) {
		t.Errorf("the bucket holds %q, want %q", names, want)
	}
}

func (b bucketTest) anotherMachine(t *testing.T) {
	store := storeWith(t, b.spec, "lab", "token")
	plain := store
	plain.Recipients = nil
	unencrypted := save(t, plain, "plain")
	wantError(t, store.Upload(t.Context(), &unencrypted), "never sent to S3")
	spare := backUp(t, store, "spare", 2)
	b.wantObjects(t, spare.Name)
	backUp(t, store, "dropped", 2, spare.Name)
	second, newest := backUp(t, store, "second", 2, spare.Name), backUp(t, store, "newest", 2, spare.Name)
	b.wantObjects(t, spare.Name, second.Name, newest.Name)
	wantFiles(t, store, spare.Name, second.Name, newest.Name)

	// Its token has been rotated since.
	other := storeWith(t, b.spec, "lab", "new token", "token")
	wantValue(t, other, "", "newest")
	wantValue(t, other, spare.Name, "spare")
	entries, err := other.List(t.Context())
	check(t, err)
	origin, err := other.Origin(t.Context(), entries[0])
	if err != nil || origin.Keys != 1 || entries[0].Size != newest.Size {
		t.Errorf("%+v is of %+v: %v", entries[0], origin, err)
	}
	b.wantObjects(t, backUp(t, other, "rotated", 2).Name, newest.Name)
}

func (b bucketTest) neighbours(t *testing.T) {
	// All have the same UID, as if nothing but their place told them apart.
	namesake, longer := storeWith(t, b.spec, "lab", "theirs"), storeWith(t, b.spec, "lab2", "ours")
	theirs := []string{backUp(t, namesake, "namesake", 1).Name, backUp(t, longer, "longer", 1).Name, "notes.txt"}
	store := storeWith(t, b.spec, "lab", "ours")
	b.Put(t, store.Bucket.folder+store.Bucket.tags[0]+"/notes.txt", "mine")
	_, err := open(t, store, "")
	wantError(t, err, "there is no snapshot", "has 1 of a cluster with the same name")
	if newest, err := store.Newest(t.Context()); err != nil || !newest.IsZero() {
		t.Errorf("the newest is of %s: %v", newest, err)
	}
	backUp(t, store, "first", 1)
	b.wantObjects(t, append(theirs, backUp(t, store, "second", 1).Name)...)
	wantValue(t, namesake, "", "namesake")
}

func (b bucketTest) outage(t *testing.T) {
	store, always := storeWith(t, b.spec, "lab", "token"), func(time.Time) bool { return true }
	first := backUp(t, store, "first", 2)
	if e, found := store.Unsent(t.Context(), labOrigin.ClusterUID, always); found {
		t.Errorf("%s counts as unsent", e.Name)
	}
	b.Intercept(s3server.Outage)
	tooOld, missed := save(t, store, "too old"), save(t, store, "missed")
	salvage, err := store.Salvage(labOrigin, writing([]byte("torn")))
	check(t, err)
	wantError(t, store.Upload(t.Context(), &missed), "cannot upload to s3://backups/my fleet/outage/lab/", b.Endpoint)
	wantError(t, store.Tidy(t.Context(), Retention{Newest: missed, Keep: 1}), "cannot list")
	wantFiles(t, store, first.Name, tooOld.Name, missed.Name, salvage.Name)
	_, err = open(t, store, "")
	wantError(t, err, "cannot list", "--snapshot "+missed.Name)
	wantValue(t, store, missed.Name, "missed")

	b.Intercept(nil)
	if newest, err := store.Newest(t.Context()); err != nil || !newest.Equal(first.Taken) {
		t.Errorf("the newest in the bucket is of %s: %v", newest, err)
	}
	if e, found := store.Unsent(t.Context(), labOrigin.ClusterUID, always); !found || e != missed {
		t.Errorf("unsent is %+v, %t", e, found)
	}
	if _, found := store.Unsent(t.Context(), "another", always); found {
		t.Error("another cluster's snapshot counts as unsent")
	}
	b.wantObjects(t, missed.Name, salvage.Name, backUp(t, store, "last", 2).Name)
}

func (b bucketTest) refusals(t *testing.T) {
	try := func(spec clusters.S3, want string) {
		store := storeWith(t, spec, "lab", "token")
		_, listErr := store.List(t.Context())
		for _, err := range []error{listErr, store.Upload(t.Context(), new(save(t, store, "data")))} {
			wantError(t, err, want)
			text := fmt.Sprint(err)
			if strings.Contains(text, spec.AccessKeyID) || strings.Contains(text, spec.SecretAccessKey) {
				t.Errorf("a credential is in: %s", text)
			}
		}
	}
	// The right ones in the environment are not used.
	t.Setenv("AWS_ACCESS_KEY_ID", b.AccessKeyID)
	t.Setenv("AWS_SECRET_ACCESS_KEY", b.SecretAccessKey)
	wrongID, wrongKey := b.spec, b.spec
	wrongID.AccessKeyID, wrongKey.SecretAccessKey = "another-id", "another-key"
	try(wrongID, "refuses the credentials")
	try(wrongKey, "refuses the credentials")
	b.Intercept(func(w http.ResponseWriter, r *http.Request) bool {
		w.WriteHeader(http.StatusBadRequest)
		fmt.Fprintf(w, "<Error><Code>%s</Code><Message>%s</Message></Error>",
			b.AccessKeyID, r.Header.Get("Authorization"))
		return true
	})
	try(b.spec, "status 400")
	b.wantObjects(t)

	b.Intercept(nil)
	missing := b.spec
	missing.Bucket = "missing"
	_, err := storeWith(t, missing, "lab", "token").Newest(t.Context())
	wantError(t, err, "the bucket does not exist")
}

func (b bucketTest) damage(t *testing.T) {
	store := storeWith(t, b.spec, "lab", "token")
	e := backUp(t, store, "data", 5)
	whole, err := os.ReadFile(e.Path)
	check(t, err)
	check(t, os.Truncate(e.Path, e.Size/2))
	tidy(t, store, e, 5)
	wantValue(t, store, "", "data")

	b.Intercept(func(w http.ResponseWriter, r *http.Request) bool {
		if strings.HasSuffix(r.URL.Path, e.Name) {
			w.Header().Set("Last-Modified", time.Now().UTC().Format(http.TimeFormat))
			w.Header().Set("Content-Length", fmt.Sprint(len(whole)))
			_, _ = w.Write(whole[:len(whole)/2])
		}
		return strings.HasSuffix(r.URL.Path, e.Name)
	})
	_, err = open(t, storeWith(t, b.spec, "lab", "token"), "")
	if wantError(t, err, "cannot download from"); strings.Contains(fmt.Sprint(err), "damaged") {
		t.Errorf("a broken connection counts as damage: %v", err)
	}

	b.Intercept(nil)
	b.Put(t, b.Keys(t, b.spec.Prefix+"/")[0], string(whole[:len(whole)-1]))
	_, err = open(t, store, "")
	wantError(t, err, e.Path+": the snapshot is damaged", "s3://")
}

func (b bucketTest) parts(t *testing.T) {
	store, value := storeWith(t, b.spec, "lab", "token"), strings.Repeat("x", partSize+1)
	e, own := save(t, store, value), store.Bucket.folder+store.Bucket.tags[0]+"/"
	const old = "etcd-20010101T000000.000Z.snapshot.age"
	running := own + "etcd-" + time.Now().Add(time.Minute).UTC().Format(stamp) + ".snapshot.age"
	stay := []string{running, store.Bucket.folder + "theirs/" + old}
	for _, key := range append(stay, own+e.Name, own+old) {
		_, err := b.Client.NewMultipartUpload(t.Context(), b.Bucket, key, minio.PutObjectOptions{})
		check(t, err)
	}
	tidy(t, store, e, 1)
	wantValue(t, storeWith(t, b.spec, "lab", "token"), "", value)
	found, err := b.Client.ListMultipartUploads(t.Context(), b.Bucket, store.Bucket.folder, "", "", "", 100)
	check(t, err)
	var left []string
	for _, upload := range found.Uploads {
		left = append(left, upload.Key)
	}
	if slices.Sort(left); !slices.Equal(left, stay) {
		t.Errorf("the uploads that are left: %q, want %q", left, stay)
	}
}
