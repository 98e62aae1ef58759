package importer

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/sops"
	"github.com/gitopsctl/gitopsctl/internal/yaml/yamlnode"
)

// MaxFileSize is the largest file that an import reads. Any may hold a manifest.
const MaxFileSize = yamlnode.MaxManifestSize

// Reader reads another tool's files for a draft, and gathers their problems so that they are reported together.
type Reader struct {
	draft    *Draft
	problems clusters.Problems
}

// NewReader returns a reader that tells the draft what is public, and to which keys the user encrypts.
func NewReader(d *Draft) *Reader { return &Reader{draft: d} }

// Fail records a problem, once.
func (r *Reader) Fail(at clusters.Position, message, hint string) {
	problem := clusters.Problem{Position: at, Message: message, Hint: hint}
	if !slices.Contains(r.problems, problem) {
		r.problems = append(r.problems, problem)
	}
}

// FailYAML records why a file cannot be parsed.
func (r *Reader) FailYAML(path string, err error) {
	bad, ok := errors.AsType[*yamlnode.Error](err)
	if !ok {
		bad = &yamlnode.Error{Message: err.Error()}
	}
	r.Fail(clusters.Position{File: path, Line: bad.Line}, bad.Message, bad.Hint)
}

// Err returns the problems so far, or nil.
func (r *Reader) Err() error {
	if len(r.problems) == 0 {
		return nil
	}
	return r.problems
}

func readFile(path string) ([]byte, error) {
	file, err := os.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%s does not exist", path)
	} else if err != nil {
		return nil, err
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, MaxFileSize+1))
	if len(data) > MaxFileSize {
		return nil, fmt.Errorf("%s is larger than %d MiB", path, MaxFileSize>>20)
	}
	return data, err
}

// Open reads a file, and decrypts it if it is a SOPS file. If only that fails, the file is returned too.
func (r *Reader) Open(path string) (*File, error) {
	data, err := readFile(path)
	if err != nil {
		return nil, err
	}
	vars := &r.draft.Vars
	if !sops.IsEncrypted(data) {
		vars.Public = append(vars.Public, string(data))
		r.checkReferences(path, data)
		r.draft.ReadMarks(path, data)
		return &File{Plain: data}, nil
	}
	file := &File{Secret: true, Sealed: data, Recipients: sops.Recipients(data)}
	if vars.File.Recipients == nil {
		vars.File.Recipients = file.Recipients
	}
	if file.Plain, err = sops.Decrypt(data); err != nil {
		return file, fmt.Errorf("decrypt %s: %w", path, err)
	}
	r.checkReferences(path, file.Plain)
	return file, nil
}

func (r *Reader) checkReferences(path string, text []byte) {
	if !r.draft.KeepReferences {
		for _, problem := range References(path, text) {
			r.Fail(problem.Position, problem.Message, problem.Hint)
		}
	}
}

// HoldsAnchor reports whether a value defines an anchor, which is reason enough for a key that no tool knows.
func HoldsAnchor(n *yamlnode.Node) (found bool) {
	yamlnode.Each(n, func(n *yamlnode.Node) { found = found || n.Anchor != "" })
	return found
}

// NormaliseNumber spells a number or a boolean as a tool does once it has decoded it: 1.10 is "1.1".
func NormaliseNumber(n *yamlnode.Node) {
	var value any
	if tag := n.ShortTag(); (tag == "!!int" || tag == "!!float" || tag == "!!bool") && n.Decode(&value) == nil {
		n.Value, n.Tag = fmt.Sprint(value), ""
	}
}
