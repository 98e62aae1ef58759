package git

import (
	"bytes"
	"io"
	"io/fs"
	"time"

	"github.com/go-git/go-git/v5/plumbing/filemode"
	"github.com/go-git/go-git/v5/plumbing/object"
)

// Open implements fs.FS. A file's content is not loaded before its first Read.
func (t *Tree) Open(name string) (fs.File, error) {
	found, err := t.find("open", name, true)
	if err != nil {
		return nil, err
	}
	f := &file{entry: entry{t, found}, path: name}
	switch found.Mode {
	case filemode.Submodule:
		err = errSubmodule
	case filemode.Dir:
		f.unlisted, err = t.entries(found.Hash)
	}
	if err != nil {
		return nil, &fs.PathError{Op: "open", Path: name, Err: err}
	}
	return f, nil
}

// Lstat implements fs.ReadLinkFS.
func (t *Tree) Lstat(name string) (fs.FileInfo, error) {
	found, err := t.find("lstat", name, false)
	if err != nil {
		return nil, err
	}
	return entry{t, found}.Info()
}

// ReadLink implements fs.ReadLinkFS.
func (t *Tree) ReadLink(name string) (string, error) {
	found, err := t.find("readlink", name, false)
	if err != nil {
		return "", err
	}
	if found.Mode != filemode.Symlink {
		return "", &fs.PathError{Op: "readlink", Path: name, Err: fs.ErrInvalid}
	}
	target, err := t.content(found.Hash)
	return string(target), err
}

// entry is an fs.DirEntry.
type entry struct {
	tree *Tree
	git  object.TreeEntry
}

func (e entry) Name() string      { return e.git.Name }
func (e entry) IsDir() bool       { return e.Mode().IsDir() }
func (e entry) Type() fs.FileMode { return e.Mode().Type() }

func (e entry) Mode() fs.FileMode {
	mode, err := e.git.Mode.ToOSFileMode()
	if err != nil {
		return fs.ModeIrregular
	}
	return mode
}

func (e entry) Info() (fs.FileInfo, error) {
	if e.IsDir() {
		return info{entry: e}, nil
	}
	size, err := e.tree.size(e.git.Hash)
	return info{e, size}, err
}

// info is an fs.FileInfo.
type info struct {
	entry
	size int64
}

func (i info) Size() int64      { return i.size }
func (info) ModTime() time.Time { return time.Time{} }
func (info) Sys() any           { return nil }

// file is an open file or folder.
type file struct {
	entry    entry
	path     string
	content  *bytes.Reader
	unlisted []object.TreeEntry
}

func (f *file) Stat() (fs.FileInfo, error) { return f.entry.Info() }
func (f *file) Close() error               { return nil }

func (f *file) Read(p []byte) (int, error) {
	if f.entry.IsDir() {
		return 0, &fs.PathError{Op: "read", Path: f.path, Err: errIsFolder}
	}
	if f.content == nil {
		content, err := f.entry.tree.content(f.entry.git.Hash)
		if err != nil {
			return 0, &fs.PathError{Op: "read", Path: f.path, Err: err}
		}
		f.content = bytes.NewReader(content)
	}
	return f.content.Read(p)
}

func (f *file) ReadDir(n int) ([]fs.DirEntry, error) {
	if !f.entry.IsDir() {
		return nil, &fs.PathError{Op: "readdir", Path: f.path, Err: errNotFolder}
	}
	if n > 0 && len(f.unlisted) == 0 {
		return nil, io.EOF
	}
	if n <= 0 || n > len(f.unlisted) {
		n = len(f.unlisted)
	}
	listed := make([]fs.DirEntry, n)
	for i := range listed {
		listed[i] = entry{f.entry.tree, f.unlisted[i]}
	}
	f.unlisted = f.unlisted[n:]
	return listed, nil
}
