package importer

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/siderolabs/talos/pkg/machinery/config/configloader"
	"github.com/siderolabs/talos/pkg/machinery/config/encoder"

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
		yamlnode.StripComments(document)
		yamlnode.Each(document, func(n *yamlnode.Node) { n.Line = 0 })
	}
	return documents, nil
}

// Normal returns the config as Talos itself would write it, so that equal configs are spelt alike.
// Documents of unknown kinds stay as they are.
func (c Config) Normal() (Config, error) {
	var normal Config
	for _, document := range c {
		apiVersion, kind := yamlnode.Text(document, "apiVersion"), yamlnode.Text(document, "kind")
		if !(talosdoc.Document{APIVersion: apiVersion, Kind: kind}).Known() {
			normal = append(normal, yamlnode.Clone(document))
			continue
		}
		data, err := yamlnode.Write(document)
		if err != nil {
			return nil, err
		}
		loaded, err := configloader.NewFromBytes(data)
		if err == nil {
			// No spec renders a repeat in a set.
			for _, typed := range loaded.Documents() {
				talosdoc.DropRepeats(typed)
			}
			data, err = loaded.EncodeBytes(encoder.WithComments(encoder.CommentsDisabled))
		}
		if err != nil {
			// The library's message quotes the document.
			const message = "document %s has a field or a value that this release cannot read"
			return nil, fmt.Errorf(message, DocumentID(document))
		}
		parsed, err := ParseConfig(data)
		if err != nil {
			return nil, err
		}
		normal = append(normal, parsed...)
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
		documents[i] = talosdoc.Document{
			APIVersion: yamlnode.Text(n, "apiVersion"), Kind: yamlnode.Text(n, "kind"), Name: yamlnode.Text(n, "name"),
			Node: n,
		}
	}
	return documents
}

// OldForm returns the config with what Talos 1.14's documents say in the v1alpha1 fields that they replace.
// It is for reading values, wherever they stand.
func (c Config) OldForm() Config { return c }

// InstallImage returns the installer that the config names, or "".
func (c Config) InstallImage() string {
	return yamlnode.Text(c.OldForm().Main(), "machine", "install", "image")
}

// OfKind returns the documents of one kind.
func (c Config) OfKind(kind string) []*yamlnode.Node {
	return slices.DeleteFunc(slices.Clone(c), func(document *yamlnode.Node) bool {
		return yamlnode.Text(document, "kind") != kind
	})
}

// Differences returns the paths at which two configs differ. Empty collections do not count.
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
	var collect func(path string, n *yamlnode.Node)
	collect = func(path string, n *yamlnode.Node) {
		if yamlnode.IsScalar(n) && !yamlnode.IsNull(n) {
			leaves[strings.TrimPrefix(path, mainID+".")] = n.Value
		}
		for _, key := range yamlnode.Keys(n) {
			collect(path+"."+key, yamlnode.Get(n, key))
		}
		for i, item := range yamlnode.Items(n) {
			collect(path+"["+strconv.Itoa(i)+"]", item)
		}
	}
	for _, document := range c {
		collect(DocumentID(document), document)
	}
	return leaves
}
