// Package rotate puts new secrets in a cluster's secrets file, and keeps the old ones there under "previous".
// It touches that one file, and no node.
package rotate

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/sops"
	"github.com/gitopsctl/gitopsctl/internal/yaml/yamlnode"
)

// Distribution is what can be rotated on Talos, or on K3s.
type Distribution struct {
	name  string
	kinds []kind
	// fixed gives the reason for each name that someone may ask for in vain.
	fixed map[string]string
	// Remains says what no rotation replaces, and what that leaves to a thief.
	Remains string
}

// kind is one thing that can be rotated.
type kind struct {
	name string
	// replace puts new values in the file, through [secretsFile.replace].
	replace func(file *secretsFile) error
	// ends says what stops working once the rotation is applied.
	ends string
}

// Of returns a cluster's distribution.
func Of(c *clusters.Cluster) Distribution {
	if c.K3s != nil {
		return K3s
	}
	return Talos
}

// Names lists what can be rotated.
func (d Distribution) Names() (names []string) {
	for _, k := range d.kinds {
		names = append(names, k.name)
	}
	return names
}

func (d Distribution) kind(what string) (kind, error) {
	name := strings.ToLower(what)
	if i := slices.Index(d.Names(), name); i >= 0 {
		return d.kinds[i], nil
	}
	hint := fmt.Sprintf("on %s, these can be rotated: %s", d.name, strings.Join(d.Names(), ", "))
	if why, known := d.fixed[name]; known {
		return kind{}, fmt.Errorf("%s cannot be rotated: %s\n  hint: %s", name, why, hint)
	}
	return kind{}, fmt.Errorf("%.40q is nothing that can be rotated\n  hint: %s", what, hint)
}

// Ends says what stops working once a rotation is applied. Its error says why there is no such rotation.
func (d Distribution) Ends(what string) (string, error) {
	k, err := d.kind(what)
	return k.ends, err
}

// Text rotates the plain text of a secrets file, in memory.
func (d Distribution) Text(plain []byte, what string) ([]byte, error) {
	rotated, _, err := d.rotate(plain, what)
	return rotated, err
}

// File rotates a secrets file in place, which stays encrypted or plain. An error leaves it as it was.
func (d Distribution) File(fleet sops.Fleet, name, what string) error {
	var written []string
	return fleet.Rewrite(name, func(plain []byte) (rotated []byte, err error) {
		rotated, written, err = d.rotate(plain, what)
		return rotated, err
	}, func(sealed []byte) error { return checkSealed(sealed, written) })
}

// rotate also returns the secrets that it has made or moved.
func (d Distribution) rotate(plain []byte, what string) (rotated []byte, written []string, _ error) {
	k, err := d.kind(what)
	if err != nil {
		return nil, nil, err
	}
	read, err := yamlnode.Reader{}.Read(plain)
	if err != nil {
		return nil, nil, err
	}
	if len(read.Documents) != 1 || !yamlnode.IsMap(read.Values()[0]) {
		return nil, nil, errors.New("it must hold one map")
	}
	file := &secretsFile{root: read.Values()[0], replaced: yamlnode.Map()}
	if err := k.replace(file); err != nil {
		return nil, nil, err
	}
	if len(file.replaced.Content) > 0 {
		file.replaced.HeadComment = "# replaced on " + time.Now().UTC().Format(time.DateOnly)
		earlier := yamlnode.Items(file.root, "previous")
		yamlnode.Put(file.root, "previous", yamlnode.List(slices.Insert(earlier, 0, file.replaced)...))
	}
	rotated, err = yamlnode.Write(read.Documents...)
	return rotated, file.written, err
}

// secretsFile is a file while it is rotated.
type secretsFile struct {
	root *yamlnode.Node
	// replaced becomes the first entry of "previous", unless it stays empty.
	replaced *yamlnode.Node
	// written are the values that must not be saved in the clear.
	written []string
}

// replace puts a secret at a path of keys. What stood there, if anything, goes to the same path in "previous".
func (f *secretsFile) replace(value string, path ...string) {
	if old := f.replacePublic(value, path...); old != "" {
		f.written = append(f.written, old)
	}
	f.written = append(f.written, value)
}

// replacePublic is replace for a certificate, which a file's rule may leave in the clear.
func (f *secretsFile) replacePublic(value string, path ...string) (old string) {
	next := yamlnode.String(value)
	if at := yamlnode.Get(f.root, path...); yamlnode.IsScalar(at) && at.Value != "" {
		old = at.Value
		next.HeadComment, next.LineComment, next.FootComment = at.HeadComment, at.LineComment, at.FootComment
		yamlnode.Set(f.replaced, yamlnode.String(old), path...)
	}
	yamlnode.Set(f.root, next, path...)
	return old
}

// checkSealed refuses a file whose rule, such as an encrypted_regex, has passed over one of the secrets.
func checkSealed(sealed []byte, secrets []string) error {
	documents, err := yamlnode.Read(sealed)
	yamlnode.Walk(yamlnode.List(documents...), func(key string, n *yamlnode.Node) {
		if err == nil && yamlnode.IsScalar(n) && slices.Contains(secrets, n.Value) {
			err = fmt.Errorf("its rule would leave a secret in the clear, under the key %q\n"+
				"  hint: give the file a rule in %s that encrypts every value, and run "+
				`"gitopsctl secrets encrypt --rekey" on it`, key, sops.ConfigName)
		}
	})
	return err
}
