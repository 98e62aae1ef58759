package host

import (
	"errors"
	"io"
	"io/fs"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// onBothShells runs a test on this machine's programs, and on busybox's.
func onBothShells(t *testing.T, test func(*testing.T, *mock)) {
	t.Run("sh", func(t *testing.T) { test(t, newMock(t)) })
	t.Run("busybox", func(t *testing.T) {
		busybox, err := exec.LookPath("busybox")
		if err != nil {
			t.Fatal(err)
		}
		m := newMock(t)
		check(t, os.MkdirAll(m.root+"/bin", 0o700))
		for _, program := range strings.Fields("sh cat wc df mkdir chmod sync mv rm sha256sum") {
			check(t, os.Symlink(busybox, filepath.Join(m.root, "bin", program)))
		}
		test(t, m)
	})
}

func TestDownload(t *testing.T) {
	onBothShells(t, func(t *testing.T, m *mock) {
		const name, content = "/data/it's $(a) db", "12\n\x00\xff"
		m.write(t, name, content)
		h := m.asRoot(t)
		var got []byte
		receive := func(size int64, from io.Reader) (err error) {
			if got, err = io.ReadAll(from); size != int64(len(content)) {
				t.Errorf("got the size %d", size)
			}
			return err
		}
		if err := h.Download(t.Context(), name, receive); err != nil || string(got) != content {
			t.Errorf("got %q, %v", got, err)
		}
		if err := h.Download(t.Context(), "/data/none", receive); !errors.Is(err, fs.ErrNotExist) {
			t.Errorf("got %v for a file that is missing", err)
		}
		for _, changed := range []string{"abc", "abcdefgh"} {
			m.locked(func() { m.answer = "echo; echo " + marker + "; echo 5; printf " + changed })
			wantError(t, h.Download(t.Context(), name, receive), "garbled")
		}
	})
}

func TestFree(t *testing.T) {
	onBothShells(t, func(t *testing.T, m *mock) {
		h := m.asRoot(t)
		if free, err := h.Free(t.Context(), "/"); err != nil || free <= 0 || free == math.MaxInt64 {
			t.Errorf("got %d, %v", free, err)
		}
		m.locked(func() { m.answer = "echo; echo " + marker + "; echo 'my disk 9 900 893 7  99% /mnt/a 5 6% b'" })
		if free, err := h.Free(t.Context(), "/"); err != nil || free != 7<<10 {
			t.Errorf("got %d, %v", free, err)
		}
	})
}

func TestAFolderMovesIntoAPrivateOne(t *testing.T) {
	onBothShells(t, func(t *testing.T, m *mock) {
		const aside = "/db/a side/$x"
		m.write(t, "/db/etcd/file", "data")
		h := m.asRoot(t)
		for range 2 {
			check(t, h.Do(t.Context(), []Op{
				{Verb: MakePrivate, Path: aside}, {Verb: MoveBack, Path: "/db/etcd", To: aside + "/etcd"},
				{Verb: Flush, Path: "/db"},
			}))
		}
		wantFiles(t, h, aside+"/etcd/", Files{aside + "/etcd/file": []byte("data")})
		if info, err := os.Stat(m.root + aside); err != nil || info.Mode().Perm() != 0o700 {
			t.Errorf("got %v, %v", info, err)
		}
	})
}
