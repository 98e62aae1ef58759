package snapshots

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/google/renameio/v2"
)

// abandonedAfter is the age at which nobody can still be writing a snapshot.
const abandonedAfter = 24 * time.Hour

// unfinished matches the names that files have while they are written.
var unfinished = regexp.MustCompile(`^\.(etcd|salvage)-\d{8}T.*\.snapshot(\.age)?\d+$|^\.scratch-\d+$`)

// create writes a new file, which gets its name only once it is whole and on the disk. format has a place for the time.
func (s Store) create(format string, write func(file io.Writer, taken time.Time) error) (Entry, error) {
	if err := os.MkdirAll(s.Dir, 0o700); err != nil {
		return Entry{}, err
	}
	dir, err := s.enterFolder()
	if err != nil {
		return Entry{}, err
	}
	defer dir.Close()
	e, file, err := s.claimName(format)
	if err != nil {
		return Entry{}, err
	}
	defer func() { _ = file.Cleanup() }()
	if err := write(file, e.Taken); err != nil {
		return Entry{}, err
	}
	if e.Size, err = file.Seek(0, io.SeekCurrent); err != nil {
		return Entry{}, err
	}
	if err := file.CloseAtomicallyReplace(); err != nil {
		return Entry{}, err
	}
	// Some network file systems cannot do this, and have no need of it.
	_ = dir.Sync()
	return e, nil
}

// claimName starts a file under a name that no snapshot has, or is about to get. It looks only once its own file is
// there, so of two writers that want one name, at least one sees the other.
func (s Store) claimName(format string) (Entry, *renameio.PendingFile, error) {
	if len(s.Recipients) > 0 {
		format += encryptedSuffix
	}
	for taken := time.Now().UTC(); ; taken = taken.Add(time.Millisecond) {
		e, _ := parseName(fmt.Sprintf(format, taken.Format(stamp)))
		e.Path = filepath.Join(s.Dir, e.Name)
		file, err := renameio.NewPendingFile(e.Path, renameio.WithTempDir(s.Dir), renameio.WithPermissions(0o600))
		if err != nil {
			return Entry{}, nil, err
		}
		if !s.hasRival(e, filepath.Base(file.Name())) {
			return e, file, nil
		}
		_ = file.Cleanup()
	}
}

// hasRival reports whether a file other than the unfinished one called own has the entry's name, or will have it.
func (s Store) hasRival(e Entry, own string) bool {
	files, _ := os.ReadDir(s.Dir)
	writing := slices.ContainsFunc(files, func(file fs.DirEntry) bool {
		return file.Name() != own && strings.HasPrefix(file.Name(), "."+e.Name)
	})
	// This comes second, since a listing can miss a file that is renamed meanwhile.
	_, err := os.Lstat(e.Path)
	return writing || err == nil
}

// enterFolder removes what killed runs have left. Each writer holds a shared lock until it closes the folder, so
// one that gets the lock for itself knows that nobody is writing. Where there are no locks, age decides.
func (s Store) enterFolder() (*os.File, error) {
	dir, err := os.Open(s.Dir)
	if err != nil {
		return nil, err
	}
	alone := syscall.Flock(int(dir.Fd()), syscall.LOCK_EX|syscall.LOCK_NB) == nil
	files, _ := dir.ReadDir(-1)
	for _, file := range files {
		if !unfinished.MatchString(file.Name()) {
			continue
		}
		if info, err := file.Info(); err == nil && (alone || time.Since(info.ModTime()) > abandonedAfter) {
			_ = os.Remove(filepath.Join(s.Dir, file.Name()))
		}
	}
	_ = syscall.Flock(int(dir.Fd()), syscall.LOCK_SH)
	return dir, nil
}

func (s Store) listFolder() (entries []Entry, _ error) {
	files, err := os.ReadDir(s.Dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	for _, file := range files {
		if _, ok := parseName(file.Name()); !ok {
			continue
		}
		if e, err := fileEntry(filepath.Join(s.Dir, file.Name())); err == nil {
			entries = append(entries, e)
		}
	}
	return entries, err
}

func fileEntry(path string) (Entry, error) {
	info, err := os.Stat(path)
	if err != nil {
		return Entry{}, err
	}
	if !info.Mode().IsRegular() {
		return Entry{}, fmt.Errorf("%s is not a file", path)
	}
	e, _ := parseName(filepath.Base(path))
	e.Path, e.Size = path, info.Size()
	return e, nil
}

// scratchDir prefers the snapshots' own disk, since the system's folder is often small, or in memory.
func (s Store) scratchDir() string {
	const writable = 2
	if os.MkdirAll(s.Dir, 0o700) == nil && syscall.Access(s.Dir, writable) == nil {
		return s.Dir
	}
	return os.TempDir()
}
