package k3shost

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/ncruces/go-sqlite3"
)

const (
	sqliteFile = "server/db/state.db"
	logEnding  = "-wal"

	kineSchema = `PRAGMA journal_mode = wal; PRAGMA synchronous = off; PRAGMA wal_autocheckpoint = 0;
CREATE TABLE kine (
	id INTEGER PRIMARY KEY AUTOINCREMENT, name INTEGER, created INTEGER, deleted INTEGER, create_revision INTEGER,
	prev_revision INTEGER, lease INTEGER, value BLOB, old_value BLOB);
CREATE INDEX kine_name_id_index ON kine (name, id);
INSERT INTO kine VALUES (NULL, 'compact_rev_key', 1, 0, 0, 0, 0, x'', NULL);
PRAGMA wal_checkpoint(truncate)`
)

// sqliteFiles are a database and its write-ahead log.
type sqliteFiles struct{ database, log []byte }

func (f sqliteFiles) digest() [sha256.Size]byte {
	return sha256.Sum256(slices.Concat(f.database, f.log))
}

func (h *Host) readSQLite(p *process) (f sqliteFiles) {
	f.database, _ = h.Disk.Read(p.data(sqliteFile))
	f.log, _ = h.Disk.Read(p.data(sqliteFile + logEnding))
	return f
}

// writeSQLite returns the digest of the files that it has made.
func (h *Host) writeSQLite(p *process, keys map[string][]byte) ([sha256.Size]byte, error) {
	files, err := kineFiles(keys)
	if err == nil {
		h.write(p.data(sqliteFile), string(files.database))
		h.write(p.data(sqliteFile+logEnding), string(files.log))
	}
	return files.digest(), err
}

func (h *Host) exportSQLite(ctx context.Context, p *process) error {
	keys, err := h.site.Cluster.Keys(ctx, "")
	if err != nil {
		return err
	}
	digest, err := h.writeSQLite(p, keys)
	h.site.mu.Lock()
	defer h.site.mu.Unlock()
	h.site.sqlite = digest
	return err
}

func (h *Host) importSQLite(files sqliteFiles) error {
	s := h.site
	keys, err := kineKeys(files)
	if err != nil {
		return fmt.Errorf("kine cannot open its database: %w", err)
	}
	err = s.replaceData(func(ctx context.Context) error { return s.Cluster.ImportData(ctx, h.Name, keys) })
	s.mu.Lock()
	defer s.mu.Unlock()
	if err == nil {
		s.sqlite, s.erased = files.digest(), false
	}
	return err
}

// withDatabase opens files in a temporary folder, and returns them as they are before they are closed.
func withDatabase(files sqliteFiles, use func(*sqlite3.Conn) error) (after sqliteFiles, _ error) {
	dir, err := os.MkdirTemp("", "kine")
	if err != nil {
		return after, err
	}
	defer os.RemoveAll(dir)
	name := filepath.Join(dir, "state.db")
	err = errors.Join(os.WriteFile(name, files.database, 0o600), os.WriteFile(name+logEnding, files.log, 0o600))
	if err != nil {
		return after, err
	}
	db, err := sqlite3.Open(name)
	if err != nil {
		return after, err
	}
	defer db.Close()
	if err := use(db); err != nil {
		return after, err
	}
	if after.database, err = os.ReadFile(name); err == nil {
		after.log, err = os.ReadFile(name + logEnding)
	}
	return after, err
}

// kineFiles has every key in the log alone, as the recent ones are: K3s makes no checkpoint when it stops.
func kineFiles(keys map[string][]byte) (sqliteFiles, error) {
	return withDatabase(sqliteFiles{}, func(db *sqlite3.Conn) error {
		if err := db.Exec(kineSchema + "; BEGIN"); err != nil {
			return err
		}
		insert, _, err := db.Prepare(`INSERT INTO kine VALUES (NULL, ?, 1, 0, 0, 0, 0, ?, NULL)`)
		if err != nil {
			return err
		}
		defer insert.Close()
		for _, key := range slices.Sorted(maps.Keys(keys)) {
			if err := errors.Join(insert.BindText(1, key), insert.BindBlob(2, keys[key]), insert.Exec()); err != nil {
				return err
			}
		}
		return db.Exec("COMMIT")
	})
}

func kineKeys(files sqliteFiles) (map[string][]byte, error) {
	keys := map[string][]byte{}
	_, err := withDatabase(files, func(db *sqlite3.Conn) error {
		rows, _, err := db.Prepare(`SELECT name, value FROM kine
			WHERE id IN (SELECT max(id) FROM kine GROUP BY name) AND NOT deleted AND name != 'compact_rev_key'`)
		if err != nil {
			return err
		}
		defer rows.Close()
		for rows.Step() {
			keys[rows.ColumnText(0)] = rows.ColumnBlob(1, []byte{})
		}
		return rows.Err()
	})
	return keys, err
}

// keepSQLite makes the database of a server without etcd, and retires it once the server has etcd. The site is locked.
func (h *Host) keepSQLite(p *process, exists bool) (err error) {
	switch {
	case p.etcd && exists:
		return h.Disk.Rename(p.data(sqliteFile), p.data(sqliteFile+".migrated"))
	case p.server && !p.etcd && !exists:
		h.site.sqlite, err = h.writeSQLite(p, nil)
	}
	return err
}
