package host

import (
	"archive/tar"
	"io"
)

// SQLiteFiles are the database and its write-ahead log, in the order that a snapshot has them.
var SQLiteFiles = []string{"state.db", "state.db-wal"}

// Archive writes the form that a snapshot of SQLite has.
type Archive struct{ *tar.Writer }

// NewArchive starts one. Close it after the last file.
func NewArchive(to io.Writer) Archive { return Archive{tar.NewWriter(to)} }

// Add copies so many bytes into a file of the archive.
func (a Archive) Add(name string, size int64, from io.Reader) error {
	if err := a.WriteHeader(&tar.Header{Name: name, Mode: 0o600, Size: size}); err != nil {
		return err
	}
	_, err := io.CopyN(a, from, size)
	return err
}
