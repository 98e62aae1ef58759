package snapshots

import (
	"io"
	"os"
	"path/filepath"
	"testing"

	"filippo.io/age"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// throwawayKey is the key that the stored snapshot is encrypted to.
func throwawayKey(t *testing.T) *age.X25519Identity {
	file, err := os.Open("testdata/v1/age.key")
	check(t, err)
	defer file.Close()
	identities, err := age.ParseIdentities(file)
	check(t, err)
	return identities[0].(*age.X25519Identity)
}

// decrypted opens a snapshot as "age --decrypt" does.
func decrypted(t *testing.T, path string) string {
	file, err := os.Open(path)
	check(t, err)
	defer file.Close()
	plain, err := age.Decrypt(file, throwawayKey(t))
	check(t, err)
	content, err := io.ReadAll(plain)
	check(t, err)
	return string(content)
}

func writing(content string) func(io.Writer) error {
	return func(to io.Writer) error {
		_, err := io.WriteString(to, content)
		return err
	}
}

// The first release's snapshots open like today's, and count towards the number that is kept.
func TestStoredSnapshot(t *testing.T) {
	const name = "etcd-20261229T112803.182Z.snapshot.age"
	if got := decrypted(t, "testdata/v1/"+name); got != "a stand-in for etcd's data" {
		t.Errorf("it holds %q", got)
	}

	store := Store{Dir: t.TempDir(), Keep: 1, Recipients: []string{throwawayKey(t).Recipient().String()}}
	check(t, os.CopyFS(store.Dir, os.DirFS("testdata/v1")))
	_, err := store.Save(writing("later"))
	check(t, err)
	kept, err := filepath.Glob(filepath.Join(store.Dir, "etcd-*.snapshot.age"))
	if err != nil || len(kept) != 1 {
		t.Errorf("kept %q, %v", kept, err)
	}
}
