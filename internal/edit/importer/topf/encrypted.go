package topf

import (
	"fmt"
	"slices"
	"strings"

	"github.com/gitopsctl/gitopsctl/internal/sops"
	"github.com/gitopsctl/gitopsctl/internal/yaml/yamlnode"
)

// unseal makes root the encrypted topf.yaml with its values filled in, and records which those are.
// So each value has the line that the user sees, and no comment that was encrypted is left to be carried over.
func (s *source) unseal(sealed []byte) error {
	documents, err := yamlnode.Read(sealed)
	if err != nil {
		return err
	}
	stored := documents[0]
	yamlnode.Delete(stored, "sops")
	if !s.fill(stored, s.root, "") {
		return fmt.Errorf("decrypt %s: its layout is not one that sops writes", s.options.Path)
	}
	s.root = stored
	s.draft.Vars.Public = append(s.draft.Vars.Public, string(sealed))
	s.draft.ReadMarks(s.options.Path, sealed)
	return nil
}

// fill gives a stored value its plain text. It is false if the two differ in shape.
func (s *source) fill(stored, plain *yamlnode.Node, name string) bool {
	for _, comment := range []*string{&stored.HeadComment, &stored.LineComment, &stored.FootComment} {
		*comment = joinComments(slices.DeleteFunc(strings.Split(*comment, "\n"), func(line string) bool {
			return sops.TypeOf(strings.TrimLeft(line, "# ")) != ""
		})...)
	}
	if yamlnode.IsList(stored) {
		stored.Content = slices.DeleteFunc(stored.Content, func(item *yamlnode.Node) bool {
			return sops.TypeOf(item.Value) == "comment"
		})
	}
	if stored.Kind != plain.Kind || len(stored.Content) != len(plain.Content) {
		return false
	}
	if stored.Value != plain.Value {
		stored.Value, stored.Tag, stored.Style = plain.Value, plain.Tag, plain.Style
		s.encrypted[stored] = name
	}
	for i, child := range stored.Content {
		inner := name
		if yamlnode.IsMap(stored) {
			inner = strings.TrimPrefix(name+"."+stored.Content[i-i%2].Value, ".")
		}
		if !s.fill(child, plain.Content[i], inner) {
			return false
		}
	}
	return true
}

// reveal lets the values that the user named be written unencrypted. A name stands for all that is under it.
func (s *source) reveal() error {
	vars := &s.draft.Vars
	var revealed []*yamlnode.Node
	for _, wanted := range s.options.Reveal {
		before := len(revealed)
		for n, name := range s.encrypted {
			if strings.HasPrefix(name+".", wanted+".") {
				revealed = append(revealed, n)
			}
		}
		if len(revealed) == before {
			return fmt.Errorf("--reveal %s: %s has no such encrypted value\n"+
				"  hint: name one by its keys, such as clusterEndpoint, nodes.ip or data.vip", wanted, s.options.Path)
		}
	}
	for _, n := range revealed {
		delete(s.encrypted, n)
		vars.Public = append(vars.Public, n.Value)
	}
	for n := range s.encrypted {
		s.sensitive, vars.Whole = append(s.sensitive, n.Value), append(vars.Whole, n.Value)
	}
	return nil
}

// encryptedIn returns the names of the encrypted values in and under the given ones.
func (s *source) encryptedIn(values ...*yamlnode.Node) (names []string) {
	if len(s.encrypted) == 0 {
		return nil
	}
	yamlnode.Each(yamlnode.List(values...), func(n *yamlnode.Node) {
		if name, ok := s.encrypted[n]; ok {
			names = append(names, name)
		}
	})
	slices.Sort(names)
	return slices.Compact(names)
}

// needsRevealing refuses an encrypted setting. Only data can stay encrypted.
func (s *source) needsRevealing(n *yamlnode.Node) {
	for _, name := range s.encryptedIn(n) {
		s.Fail(s.at(n), name+" is encrypted, and the spec must show it", revealHint(name))
	}
}

func revealHint(names ...string) string {
	return "pass --reveal " + strings.Join(names, ",") + " to write it unencrypted"
}
