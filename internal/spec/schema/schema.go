// Package schema makes the JSON Schema of cluster.yaml, for editors. It touches no file and no network.
package schema

import (
	"encoding/json"
	"reflect"

	"github.com/invopop/jsonschema"

	"github.com/gitopsctl/gitopsctl/internal/spec"
)

// JSON returns the schema. It requires no key, since any may come from another layer.
func JSON() ([]byte, error) {
	reflector := jsonschema.Reflector{
		FieldNameTag: "yaml", RequiredFromJSONSchemaTags: true, Anonymous: true, ExpandedStruct: true,
		LookupComment: spec.Description,
		Mapper: func(t reflect.Type) *jsonschema.Schema {
			if t == reflect.TypeFor[spec.Any]().Elem() {
				return &jsonschema.Schema{}
			}
			return nil
		},
	}
	root := reflector.Reflect(&spec.File{})
	root.Version, root.Title = "http://json-schema.org/draft-07/schema#", "gitopsctl cluster"
	root.PatternProperties = map[string]*jsonschema.Schema{"^x-": {Description: "Ignored: a place for YAML anchors."}}
	loosen(root)
	for _, definition := range root.Definitions {
		loosen(definition)
	}
	text, err := json.MarshalIndent(root, "", "  ")
	return append(text, '\n'), err
}

// loosen allows what the loader does: a null anywhere, a number for text, and a variable for any single value.
func loosen(s *jsonschema.Schema) {
	if s == nil || s == jsonschema.FalseSchema {
		return
	}
	variable := &jsonschema.Schema{Type: "string", Pattern: `\$\{\{`}
	null := &jsonschema.Schema{Type: "null"}
	switch {
	case s.Enum != nil:
		s.AnyOf, s.Enum = []*jsonschema.Schema{{Enum: s.Enum}, variable, null}, nil
	case s.Type == "boolean" || s.Type == "integer":
		s.AnyOf = []*jsonschema.Schema{{Type: s.Type}, variable, null}
	case s.Type == "string":
		s.Extras = map[string]any{"type": []string{"string", "number", "boolean", "null"}}
	case s.Type != "":
		s.Extras = map[string]any{"type": []string{s.Type, "null"}}
	case s.AnyOf != nil:
		s.AnyOf = append(s.AnyOf, null)
	}
	s.Type = ""
	loosen(s.Items)
	loosen(s.AdditionalProperties)
	if s.Properties != nil {
		for property := s.Properties.Oldest(); property != nil; property = property.Next() {
			loosen(property.Value)
		}
	}
}
