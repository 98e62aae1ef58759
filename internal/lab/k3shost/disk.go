package k3shost

import (
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"
)

// Disk is a host's file tree. Paths are absolute.
type Disk interface {
	Read(name string) (content []byte, found bool)
	// Exists is true for a folder too.
	Exists(name string) bool
	// List returns the paths of the files in a folder, sorted.
	List(dir string) []string
	// Modified is zero for a file that is missing.
	Modified(name string) time.Time
	Write(name string, content []byte, mode fs.FileMode) error
	RemoveAll(name string) error
	// Rename moves a file or a folder, which keeps its times.
	Rename(from, to string) error
}

// folder is a Disk in a folder of this machine, where a shell can reach it.
type folder string

func (f folder) Read(name string) ([]byte, bool) {
	content, err := os.ReadFile(filepath.Join(string(f), name))
	return content, err == nil
}

func (f folder) Exists(name string) bool {
	_, err := os.Stat(filepath.Join(string(f), name))
	return err == nil
}

func (f folder) Modified(name string) time.Time {
	info, err := os.Stat(filepath.Join(string(f), name))
	if err != nil {
		return time.Time{}
	}
	return info.ModTime()
}

func (f folder) List(dir string) (names []string) {
	entries, _ := os.ReadDir(filepath.Join(string(f), dir))
	for _, entry := range entries {
		if !entry.IsDir() {
			names = append(names, path.Join(dir, entry.Name()))
		}
	}
	return names
}

func (f folder) Write(name string, content []byte, mode fs.FileMode) error {
	name = filepath.Join(string(f), name)
	if err := os.MkdirAll(filepath.Dir(name), 0o755); err != nil {
		return err
	}
	// A shell may be reading the file.
	if err := os.WriteFile(name+"~", content, mode); err != nil {
		return err
	}
	return os.Rename(name+"~", name)
}

func (f folder) RemoveAll(name string) error { return os.RemoveAll(filepath.Join(string(f), name)) }

func (f folder) Rename(from, to string) error {
	return os.Rename(filepath.Join(string(f), from), filepath.Join(string(f), to))
}

// memory is a Disk that needs no system call, and so works on virtual time.
type memory struct {
	mu      sync.Mutex
	files   map[string][]byte
	written map[string]time.Time
}

func (m *memory) Read(name string) ([]byte, bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	content, found := m.files[name]
	return content, found
}

func (m *memory) Exists(name string) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	for file := range m.files {
		if rest, found := strings.CutPrefix(file, name); found && (rest == "" || rest[0] == '/') {
			return true
		}
	}
	return false
}

func (m *memory) Modified(name string) time.Time {
	m.mu.Lock()
	defer m.mu.Unlock()
	if _, found := m.files[name]; !found {
		return time.Time{}
	}
	return m.written[name]
}

func (m *memory) List(dir string) []string {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.DeleteFunc(slices.Sorted(maps.Keys(m.files)), func(name string) bool {
		return path.Dir(name) != path.Clean(dir)
	})
}

func (m *memory) Write(name string, content []byte, _ fs.FileMode) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.written == nil {
		m.written = map[string]time.Time{}
	}
	m.files[name], m.written[name] = content, time.Now()
	return nil
}

func (m *memory) RemoveAll(name string) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	maps.DeleteFunc(m.files, func(file string, _ []byte) bool {
		return file == name || strings.HasPrefix(file, name+"/")
	})
	return nil
}

func (m *memory) Rename(from, to string) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	err := fs.ErrNotExist
	for _, file := range slices.Collect(maps.Keys(m.files)) {
		if rest, found := strings.CutPrefix(file, from); found && (rest == "" || rest[0] == '/') {
			m.files[to+rest], m.written[to+rest], err = m.files[file], m.written[file], nil
			delete(m.files, file)
		}
	}
	return err
}
