package kube

import (
	"crypto/rand"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
)

// witness is a file that a run keeps locked while it lives. A later run on the same machine
// can thus tell that the Lease's holder was killed, and need not wait for the Lease to expire.
type witness struct {
	id   string
	file *os.File
}

var witnessID = regexp.MustCompile(`^[A-Z2-7]{26}$`)

func witnessPath(id string) string {
	return filepath.Join(os.TempDir(), "gitopsctl-run-"+id)
}

// newWitness never fails: without the file, a successor just waits longer.
func newWitness() *witness {
	w := &witness{id: rand.Text()}
	file, err := os.OpenFile(witnessPath(w.id), os.O_CREATE|os.O_EXCL|os.O_WRONLY, 0o600)
	if err != nil {
		return w
	}
	w.file = file
	if !lock(file) {
		w.close()
	}
	return w
}

func (w *witness) close() {
	if w.file != nil {
		_ = os.Remove(w.file.Name())
		_ = w.file.Close()
		w.file = nil
	}
}

// witnessOf returns the ID with which a Lease's holder ends.
func witnessOf(holder string) string { return holder[strings.LastIndex(holder, " ")+1:] }

// askWitness reports whether the run with this ID has left its file on this machine and, if so, whether it lives.
func askWitness(id string) (lives, here bool) {
	if !witnessID.MatchString(id) {
		return false, false
	}
	file, err := os.Open(witnessPath(id))
	if err != nil {
		return false, false
	}
	defer file.Close()
	return syscall.Flock(int(file.Fd()), syscall.LOCK_SH|syscall.LOCK_NB) != nil, true
}

// diedHere reports whether the run with this ID left its file behind, unlocked. It says so only once.
func diedHere(id string) bool {
	lives, here := askWitness(id)
	return here && !lives && os.Remove(witnessPath(id)) == nil
}

func lock(file *os.File) bool {
	return syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB) == nil
}
