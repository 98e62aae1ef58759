package clusters

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"slices"
	"strings"

	"github.com/gitopsctl/gitopsctl/internal/yaml/yamltree"
)

const maxSymlinks = 16

var errOutside = errors.New("is outside the fleet's folder")

// locate returns the path from the fleet's root that a value names, relative to the value's own file.
func (l *loader) locate(at *yamltree.Node) (string, bool) {
	switch {
	case !at.IsSet() || l.rejected[at]:
	case at.Kind != yamltree.Scalar || at.Value == "":
		l.reject(at, "", "a path is needed here")
	case at.Secret:
		l.rejectSecret(at, "use vars instead", "a path")
	case strings.ContainsFunc(at.Value, func(r rune) bool { return r < ' ' || r == '\\' }):
		l.reject(at, "write a path on one line, with forward slashes", "%.80q is not a path", at.Value)
	default:
		name := pathNamedBy(at)
		if !path.IsAbs(at.Value) && fs.ValidPath(name) {
			return name, true
		}
		l.reject(at, "a path is relative to the file that names it, and stays in the repository", "%.200s %v",
			at.Value, errOutside)
	}
	return "", false
}

func pathNamedBy(at *yamltree.Node) string { return path.Join(path.Dir(at.File), at.Value) }

// follow resolves symlinks itself, so that the rules about a file apply to the one that is really read,
// whatever the file system allows. Each link counts as a file of the spec.
func (l *loader) follow(name string) (string, error) {
	done, rest := ".", strings.Split(name, "/")
	for links := 0; len(rest) > 0; {
		next := path.Join(done, rest[0])
		if !fs.ValidPath(next) {
			return "", fmt.Errorf("is a symlink to a path that %w", errOutside)
		}
		if strings.EqualFold(rest[0], ".git") {
			return "", errors.New("is inside .git, which can hold credentials")
		}
		info, err := fs.Lstat(l.fsys, next)
		if err != nil {
			l.files[path.Join(append([]string{done}, rest...)...)] = true
			return "", err
		}
		if rest = rest[1:]; info.Mode()&fs.ModeSymlink == 0 {
			done = next
			continue
		}
		l.files[next] = true
		target, err := fs.ReadLink(l.fsys, next)
		switch links++; {
		case err != nil:
			return "", err
		case path.IsAbs(target):
			return "", fmt.Errorf("is a symlink to an absolute path, which %w", errOutside)
		case links > maxSymlinks:
			return "", errors.New("is a loop of symlinks")
		}
		rest = slices.Concat(strings.Split(target, "/"), rest)
	}
	l.files[done] = true
	return done, nil
}

// readFile returns a file's bytes and its real path. An error reads as a sentence after the file's name.
func (l *loader) readFile(name string, limit int64) (data []byte, real string, err error) {
	l.files[name] = true
	if real, err = l.follow(name); err != nil {
		return nil, "", err
	}
	// Opening a named pipe would never return.
	info, err := fs.Stat(l.fsys, real)
	if err != nil {
		return nil, "", err
	}
	if !info.Mode().IsRegular() {
		return nil, "", errors.New("is not a file")
	}
	if info.Size() > limit {
		return nil, "", fmt.Errorf("is larger than the limit of %d MiB", limit>>20)
	}
	if !l.pay(&yamltree.Node{File: name, Line: 1}, info.Size(), 0) {
		return nil, "", errors.New("is past the budget")
	}
	f, err := l.fsys.Open(real)
	if err != nil {
		return nil, "", err
	}
	defer f.Close()
	data = make([]byte, info.Size())
	_, err = io.ReadFull(f, data)
	return data, real, err
}

// unreadable reports an error of readFile at the value that names the file.
func (l *loader) unreadable(at *yamltree.Node, name string, err error, hintIfMissing string) {
	if errors.Is(err, fs.ErrNotExist) {
		l.reject(at, hintIfMissing, "%s does not exist", name)
	} else if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		l.reject(at, "", "%s cannot be read: %v", name, pathErr.Err)
	} else {
		l.reject(at, "", "%s %v", name, err)
	}
}

// otherOwner returns the other cluster whose folder holds a path, if there is one.
func (l *loader) otherOwner(name string) (string, bool) {
	parts := strings.Split(name, "/")
	// Some file systems ignore case.
	if len(parts) < 3 || !strings.EqualFold(parts[0], clustersFolder) || parts[1] == l.folder {
		return "", false
	}
	_, err := fs.Lstat(l.fsys, specPath(parts[1]))
	return parts[1], !errors.Is(err, fs.ErrNotExist)
}
