// Package objects reads Kubernetes manifests, and says what their objects are and who owns them.
package objects

import (
	"bytes"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strconv"
	"strings"

	stream "go.yaml.in/yaml/v4"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/json"
	"sigs.k8s.io/yaml"

	"github.com/gitopsctl/gitopsctl/internal/parallel"
	"github.com/gitopsctl/gitopsctl/internal/yaml/yamltree"
)

// SyntaxError is a mistake in a manifest. It quotes no value, which might be a secret.
type SyntaxError struct {
	Line    int
	Message string
}

func (e *SyntaxError) Error() string { return fmt.Sprintf("line %d: %s", e.Line, e.Message) }

var (
	documentMarker = regexp.MustCompile(`^(---|\.\.\.)(\s|$)`)
	lineBreaks     = strings.NewReplacer("\r\n", "\n", "\r", "\n")
	yamlPosition   = regexp.MustCompile(`^yaml: line (\d+): (.*)`)
)

// Parse reads YAML or JSON as kubectl does, and unpacks lists. Its error is a *SyntaxError.
// A manifest without objects is an error, since applying it would prune everything.
func Parse(text []byte) ([]*unstructured.Unstructured, error) {
	text = []byte(lineBreaks.Replace(string(yamltree.UTF8(text))))
	if bytes.HasPrefix(bytes.TrimSpace(text), []byte("<")) {
		return nil, &SyntaxError{Line: 1, Message: "this is an HTML page, not a Kubernetes manifest"}
	}
	type result struct {
		found []*unstructured.Unstructured
		err   error
	}
	var parsed []*unstructured.Unstructured
	for _, r := range parallel.Compute(split(text), func(d document) (r result) { r.found, r.err = d.parse(); return r }) {
		if r.err != nil {
			return nil, r.err
		}
		parsed = append(parsed, r.found...)
	}
	if len(parsed) == 0 {
		return nil, &SyntaxError{Line: 1, Message: "the manifest holds no object"}
	}
	return parsed, nil
}

type document struct {
	line int
	text []byte
}

// split keeps each document's first line, which the library's own splitter forgets.
func split(text []byte) []document {
	documents := []document{{line: 1}}
	number := 0
	for line := range bytes.Lines(text) {
		number++
		if documentMarker.Match(line) {
			documents = append(documents, document{line: number})
			line = line[len("---"):]
		}
		last := &documents[len(documents)-1]
		if len(last.text) == 0 && len(bytes.TrimSpace(line)) == 0 {
			last.line++
			continue
		}
		last.text = append(last.text, line...)
	}
	return documents
}

func (d document) parse() ([]*unstructured.Unstructured, error) {
	var value any
	text, err := yaml.YAMLToJSON(d.text)
	if err == nil {
		err = json.Unmarshal(text, &value)
	}
	if err != nil {
		if match := yamlPosition.FindStringSubmatch(err.Error()); match != nil {
			line, _ := strconv.Atoi(match[1])
			return nil, &SyntaxError{Line: d.line + line - 1, Message: "invalid YAML: " + match[2]}
		}
		return nil, &SyntaxError{Line: d.line, Message: "invalid YAML: look for an unknown alias, or a template's {{ }} without quotes"}
	}
	if err := d.checkAlone(); err != nil {
		return nil, err
	}
	found, err := unpack(value)
	if err != nil {
		return nil, &SyntaxError{Line: d.line, Message: err.Error()}
	}
	return found, nil
}

// checkAlone finds a second object in the document. The library keeps only one, and the other would be pruned.
func (d document) checkAlone() error {
	const advice = `: put a line "---" between objects`
	decoder := stream.NewDecoder(bytes.NewReader(d.text))
	var first, rest stream.Node
	if decoder.Decode(&first) != nil {
		return nil
	}
	if !errors.Is(decoder.Decode(&rest), io.EOF) {
		return &SyntaxError{Line: d.line, Message: "more text follows this object" + advice}
	}
	seen := map[string]bool{}
	for _, root := range first.Content {
		for i := 0; root.Kind == stream.MappingNode && i < len(root.Content); i += 2 {
			key := root.Content[i]
			if seen[key.Value] && (key.Value == "apiVersion" || key.Value == "kind") {
				return &SyntaxError{Line: d.line + key.Line - 1, Message: strconv.Quote(key.Value) + " is set twice" + advice}
			}
			seen[key.Value] = true
		}
	}
	return nil
}

func unpack(value any) ([]*unstructured.Unstructured, error) {
	if value == nil {
		return nil, nil
	}
	fields, isMap := value.(map[string]any)
	if !isMap {
		return nil, errors.New("not a Kubernetes object: expected apiVersion, kind and metadata")
	}
	object := &unstructured.Unstructured{Object: fields}
	items, hasItems := fields["items"].([]any)
	if !hasItems || !strings.HasSuffix(object.GetKind(), "List") {
		return []*unstructured.Unstructured{object}, tidy(object)
	}
	var found []*unstructured.Unstructured
	for _, item := range items {
		inner, err := unpack(item)
		if err != nil {
			return nil, err
		}
		found = append(found, inner...)
	}
	return found, nil
}

// tidy checks an object, and drops what an export from a cluster carries along.
func tidy(object *unstructured.Unstructured) error {
	groupVersion, err := schema.ParseGroupVersion(object.GetAPIVersion())
	switch {
	case err != nil || groupVersion.Version == "" || object.GetKind() == "":
		return errors.New("not a Kubernetes object: it needs apiVersion and kind")
	case groupVersion.Group == "kustomize.config.k8s.io":
		return errors.New(`this is a kustomization: use the output of "kustomize build"`)
	case object.GetName() == "":
		return fmt.Errorf("a %s has no metadata.name, or one that needs quotes", object.GetKind())
	}
	dropServerFields(object)
	dropPlaceholders(object)
	metadata, _ := object.Object["metadata"].(map[string]any)
	if _, isText := metadata["namespace"].(string); !isText && metadata["namespace"] != nil {
		return fmt.Errorf("%s: metadata.namespace needs quotes", Name(Ref(object)))
	}
	for _, field := range []string{"labels", "annotations"} {
		if err := wantText(metadata, field); err != nil {
			return fmt.Errorf("%s: metadata.%w", Name(Ref(object)), err)
		}
	}
	if Is(Ref(object), Secret) {
		return foldStringData(object)
	}
	return nil
}

// wantText checks a map of strings, and drops it if it is null.
func wantText(parent map[string]any, field string) error {
	if parent[field] == nil {
		delete(parent, field)
		return nil
	}
	entries, isMap := parent[field].(map[string]any)
	if !isMap {
		return fmt.Errorf("%s is not a map", field)
	}
	for key, value := range entries {
		switch value.(type) {
		case string:
		case nil:
			entries[key] = ""
		default:
			return fmt.Errorf("%s.%s is not a string: put it in quotes", field, key)
		}
	}
	return nil
}

// foldStringData moves stringData into data. Server-side apply would never remove a key of stringData.
func foldStringData(secret *unstructured.Unstructured) error {
	if err := errors.Join(wantText(secret.Object, "data"), wantText(secret.Object, "stringData")); err != nil {
		return fmt.Errorf("%s: %w", Name(Ref(secret)), err)
	}
	plain, _ := secret.Object["stringData"].(map[string]any)
	delete(secret.Object, "stringData")
	for key, value := range plain {
		encoded := base64.StdEncoding.EncodeToString(fmt.Append(nil, value))
		if err := unstructured.SetNestedField(secret.Object, encoded, "data", key); err != nil {
			return err
		}
	}
	return nil
}
