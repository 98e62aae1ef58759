package datastore

import (
	"archive/tar"
	"crypto/rand"
	"errors"
	"io"
	"path"

	"github.com/ncruces/go-sqlite3"
	"github.com/ncruces/go-sqlite3/vfs"
)

const (
	databaseFile = "state.db"
	logFile      = "state.db-wal"

	// present joins each key to its last row. K3s keeps all data in the table kine, beside one row of bookkeeping.
	present = ` FROM (SELECT max(id) AS id FROM kine
		WHERE instr(name, ?) = 1 AND name != 'compact_rev_key' GROUP BY name) JOIN kine USING (id) WHERE NOT deleted`
)

func isTar(start []byte) bool { return string(start[257:262]) == "ustar" }

func (c *Copy) openSQLite() error {
	files, err := readArchive(io.NewSectionReader(c.file, 0, c.Size))
	if err != nil {
		return err
	}
	c.Kind, c.each = SQLite, files.eachKey
	return files.connect(func(db *sqlite3.Conn) error {
		for _, check := range []struct{ query, want, otherwise string }{
			// Its findings stay out of the error, since they may quote the data.
			{`PRAGMA integrity_check(1)`, "ok", "fails SQLite's integrity check"},
			{`SELECT count(*) FROM sqlite_schema WHERE type = 'table' AND name = 'kine'`, "1", "has no table kine"},
		} {
			if err := query(db, check.query, func(row *sqlite3.Stmt) error {
				if row.ColumnText(0) != check.want {
					return damaged("its database %s", check.otherwise)
				}
				return nil
			}); err != nil {
				return err
			}
		}
		return query(db, `SELECT (SELECT max(id) FROM kine), count(*)`+present, func(row *sqlite3.Stmt) error {
			c.Revision, c.Keys = row.ColumnInt64(0), row.ColumnInt(1)
			return nil
		}, "")
	})
}

// archive holds SQLite's files by their names, and is the file system that SQLite sees.
type archive map[string]*io.SectionReader

func readArchive(whole *io.SectionReader) (archive, error) {
	files, reader, end := archive{}, tar.NewReader(whole), int64(0)
	for {
		header, err := reader.Next()
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil {
			return nil, damaged("its archive is broken or cut short")
		}
		name := path.Clean(header.Name)
		if name != databaseFile && name != logFile || header.Typeflag != tar.TypeReg || files[name] != nil {
			return nil, damaged("its archive holds more than %s and %s", databaseFile, logFile)
		}
		start, _ := whole.Seek(0, io.SeekCurrent)
		files[name], end = io.NewSectionReader(whole, start, header.Size), start+header.Size
	}
	// Two empty blocks end an archive. Without them, the log with the latest writes may be what is missing.
	if files[databaseFile] == nil || whole.Size()-end < 2*512 {
		return nil, damaged("its archive is cut short, or lacks %s", databaseFile)
	}
	return files, nil
}

func (a archive) eachKey(prefix string, visit func(key string, value []byte) error) error {
	return a.connect(func(db *sqlite3.Conn) error {
		return query(db, `SELECT name, value`+present, func(row *sqlite3.Stmt) error {
			return visit(row.ColumnText(0), row.ColumnRawBlob(1))
		}, prefix)
	})
}

func (a archive) connect(use func(*sqlite3.Conn) error) error {
	name := rand.Text()
	vfs.Register(name, a)
	defer vfs.Unregister(name)
	// A connection that is alone reads the log without a shared-memory file.
	db, err := sqlite3.OpenFlags("file:"+databaseFile+"?vfs="+name+
		"&_pragma=locking_mode(exclusive)&_pragma=temp_store(memory)", sqlite3.OPEN_READONLY|sqlite3.OPEN_URI)
	if err != nil {
		return refusal(err)
	}
	defer db.Close()
	return use(db)
}

func query(db *sqlite3.Conn, text string, visit func(row *sqlite3.Stmt) error, args ...string) error {
	row, _, err := db.Prepare(text)
	if err != nil {
		return refusal(err)
	}
	defer row.Close()
	for i, arg := range args {
		if err := row.BindText(i+1, arg); err != nil {
			return err
		}
	}
	for row.Step() {
		if err := visit(row); err != nil {
			return err
		}
	}
	return refusal(row.Err())
}

// refusal keeps only the code of SQLite's error, whose text may quote the data.
func refusal(err error) error {
	var code sqlite3.ErrorCode
	if !errors.As(err, &code) || code == sqlite3.IOERR {
		return err
	}
	return damaged("%v", code)
}

func (a archive) Open(name string, flags vfs.OpenFlag) (vfs.File, vfs.OpenFlag, error) {
	file := a[name]
	if file == nil && name == logFile {
		file = new(io.SectionReader)
	}
	if file == nil {
		return nil, flags, sqlite3.CANTOPEN
	}
	return archived{file}, flags&^(vfs.OPEN_READWRITE|vfs.OPEN_CREATE) | vfs.OPEN_READONLY, nil
}

func (a archive) Access(name string, _ vfs.AccessFlag) (bool, error) {
	return a[name] != nil && a[name].Size() > 0, nil
}

func (archive) Delete(string, bool) error                { return sqlite3.READONLY }
func (archive) FullPathname(name string) (string, error) { return name, nil }

// archived is a file that cannot change, and so needs no lock.
type archived struct{ *io.SectionReader }

func (f archived) Size() (int64, error)                          { return f.SectionReader.Size(), nil }
func (archived) WriteAt([]byte, int64) (int, error)              { return 0, sqlite3.READONLY }
func (archived) Truncate(int64) error                            { return sqlite3.READONLY }
func (archived) Sync(vfs.SyncFlag) error                         { return nil }
func (archived) Lock(vfs.LockLevel) error                        { return nil }
func (archived) Unlock(vfs.LockLevel) error                      { return nil }
func (archived) CheckReservedLock() (bool, error)                { return false, nil }
func (archived) SectorSize() int                                 { return 0 }
func (archived) DeviceCharacteristics() vfs.DeviceCharacteristic { return 0 }
func (archived) Close() error                                    { return nil }
