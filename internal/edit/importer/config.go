package importer

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/gitopsctl/gitopsctl/internal/talos/talosdoc"
	"github.com/gitopsctl/gitopsctl/internal/yaml/yamlnode"
)

// Config is the documents of a Talos machine config.
type Config []*yamlnode.Node

// ParseConfig reads a machine config as it is spelt.
func ParseConfig(data []byte) (Config, error) {
	documents, err := yamlnode.Read(data)
	if err != nil {
		return nil, errors.New("the machine config is not valid YAML")
	}
	for _, document := range documents {
		bare(document)
	}
	return documents, nil
}

// bare strips a document of what ties it to its text.
func bare(document *yamlnode.Node) *yamlnode.Node {
	yamlnode.StripComments(document)
	yamlnode.Each(document, func(n *yamlnode.Node) { n.Line = 0 })
	return document
}

// Normal returns the config as Talos itself would write it, so that equal configs are spelt alike.
// Documents of unknown kinds stay as they are.
func (c Config) Normal() (Config, error) {
	var normal Config
	for _, document := range c.Documents() {
		if !document.Known() {
			normal = append(normal, yamlnode.Clone(document.Node))
			continue
		}
		typed, mistakes := document.Decode()
		if typed == nil {
			return nil, fmt.Errorf("document %s: %s", DocumentID(document.Node), mistakes[0].Message)
		}
		// No spec renders a repeat in a set.
		talosdoc.DropRepeats(typed)
		written, err := talosdoc.Written(typed)
		if err != nil {
			// The library's message quotes the document.
			return nil, fmt.Errorf("document %s has a value that this release cannot write", DocumentID(document.Node))
		}
		normal = append(normal, bare(written.Node))
	}
	return normal, nil
}

const mainID = "v1alpha1"

// DocumentID tells a document from the others of its config: "Kind", or "Kind/name".
func DocumentID(document *yamlnode.Node) string {
	kind, name := yamlnode.Text(document, "kind"), yamlnode.Text(document, "name")
	switch {
	case kind == "":
		return mainID
	case name == "":
		return kind
	default:
		return kind + "/" + name
	}
}

// Main returns the v1alpha1 document.
func (c Config) Main() *yamlnode.Node { return c.Find(mainID) }

// Find returns the document that has an ID.
func (c Config) Find(id string) *yamlnode.Node {
	for _, document := range c {
		if DocumentID(document) == id {
			return document
		}
	}
	return nil
}

// Documents returns the config in the form that package talosdoc reads. The two share their nodes.
func (c Config) Documents() talosdoc.Config {
	documents := make(talosdoc.Config, len(c))
	for i, n := range c {
		documents[i] = talosdoc.DocumentOf(n)
	}
	return documents
}

// ConfigOf is the reverse of [Config.Documents].
func ConfigOf(documents talosdoc.Config) Config {
	c := make(Config, len(documents))
	for i, document := range documents {
		c[i] = document.Node
	}
	return c
}

// OldForm returns the config with what Talos 1.14's documents say in the v1alpha1 fields that they replace.
// It is for reading values, wherever they stand.
func (c Config) OldForm() Config { return ConfigOf(c.Documents().Legacy()) }

// InstallImage returns the installer that the config names, or "".
func (c Config) InstallImage() string { return c.Documents().Text(talosdoc.InstallImage) }

// OfKind returns the documents of one kind.
func (c Config) OfKind(kind string) []*yamlnode.Node {
	return slices.DeleteFunc(slices.Clone(c), func(document *yamlnode.Node) bool {
		return yamlnode.Text(document, "kind") != kind
	})
}

// Differences returns the paths at which two configs differ. An empty collection counts only as
// a mapping in a list's item, where it may be all that the item says: "identity: {}".
func (c Config) Differences(other Config) []string {
	ours, theirs := c.leaves(), other.leaves()
	var paths []string
	for path, value := range ours {
		if their, ok := theirs[path]; !ok || their != value {
			paths = append(paths, path)
		}
		delete(theirs, path)
	}
	for path := range theirs {
		paths = append(paths, path)
	}
	slices.Sort(paths)
	return paths
}

func (c Config) leaves() map[string]string {
	leaves := map[string]string{}
	var collect func(path string, n *yamlnode.Node, inItem bool)
	collect = func(path string, n *yamlnode.Node, inItem bool) {
		if yamlnode.IsScalar(n) && !yamlnode.IsNull(n) || inItem && yamlnode.IsMap(n) && len(n.Content) == 0 {
			leaves[strings.TrimPrefix(path, mainID+".")] = n.Value
		}
		for key, value := range yamlnode.Fields(n) {
			collect(path+"."+key.Value, value, inItem)
		}
		for i, item := range yamlnode.Items(n) {
			collect(path+"["+strconv.Itoa(i)+"]", item, true)
		}
	}
	for _, document := range c {
		collect(DocumentID(document), document, false)
	}
	if order := c.authorizers(); order != nil {
		leaves["the order of the "+talosdoc.AuthorizerKind+" documents"] = strings.Join(order, " ")
	}
	return leaves
}

// authorizers returns their IDs in the order in which the API server asks them, which is that of the documents.
func (c Config) authorizers() (ids []string) {
	for _, document := range c.OfKind(talosdoc.AuthorizerKind) {
		ids = append(ids, DocumentID(document))
	}
	return ids
}
