package machineconfig

import (
	"bytes"
	"reflect"
	"slices"
	"strings"

	"github.com/siderolabs/talos/pkg/machinery/config/types/v1alpha1"
	"go.yaml.in/yaml/v4"
)

// recentParts is how many values of one part an encoder remembers.
const recentParts = 4

// encoder writes the bytes that machinery's encoder would. Encoding is most of the cost of
// rendering, and nodes differ in little. So it encodes each document, and each field of the
// main one, apart, and reuses the text when the value equals a recent node's.
type encoder struct {
	recent map[partName][]part
}

type partName struct{ section, name string }

type part struct {
	value any
	text  []byte
}

func (e *encoder) config(d *draft) ([]byte, error) {
	var texts [][]byte
	if d.mainText != nil {
		texts = append(texts, d.mainText)
	} else {
		main, err := e.main(d.main())
		if err != nil {
			return nil, err
		}
		texts = main
	}
	separator := []byte("---\n")
	for _, document := range d.decoded[1:] {
		encode := func() ([]byte, error) { return yaml.Marshal(document) }
		text, err := e.reuse(partName{name: idOf(document)}, document, encode)
		if err != nil {
			return nil, err
		}
		texts = append(texts, separator, text)
	}
	if len(d.unknown) > 0 {
		text, err := d.unknown.Encode()
		if err != nil {
			return nil, err
		}
		texts = append(texts, separator, text)
	}
	return bytes.Join(texts, nil), nil
}

// main returns the main document in pieces.
func (e *encoder) main(main *v1alpha1.Config) ([][]byte, error) {
	var texts [][]byte
	for field, value := range reflect.ValueOf(main).Elem().Fields() {
		if value.Kind() != reflect.Pointer || value.Elem().Kind() != reflect.Struct {
			text, err := e.field("", field, value)
			if err != nil {
				return nil, err
			}
			texts = append(texts, text)
			continue
		}
		section, _, _ := strings.Cut(field.Tag.Get("yaml"), ",")
		texts = append(texts, []byte(section+":\n"))
		for field, value := range value.Elem().Fields() {
			if field.Name == "ControlPlane" && value.IsNil() {
				// Only Talos 1.14 does without it, and leaves it out.
				continue
			}
			text, err := e.field(section, field, value)
			if err != nil {
				return nil, err
			}
			texts = append(texts, text)
		}
	}
	return texts, nil
}

// field encodes one field, indented as it is in its section. It is put in a struct of its
// own with the same tag, so that the YAML library still decides whether to omit it.
func (e *encoder) field(section string, field reflect.StructField, value reflect.Value) ([]byte, error) {
	if value.IsZero() && strings.Contains(field.Tag.Get("yaml"), ",omitempty") {
		return nil, nil
	}
	return e.reuse(partName{section, field.Name}, value.Interface(), func() ([]byte, error) {
		holder := reflect.StructOf([]reflect.StructField{{Name: field.Name, Type: field.Type, Tag: field.Tag}})
		alone := reflect.New(holder).Elem()
		alone.Field(0).Set(value)
		if section == "" {
			text, err := yaml.Marshal(alone.Interface())
			return bytes.TrimPrefix(text, []byte("{}\n")), err
		}
		text, err := yaml.Marshal(map[string]any{section: alone.Interface()})
		_, text, _ = bytes.Cut(text, []byte("\n"))
		return text, err
	})
}

func (e *encoder) reuse(name partName, value any, encode func() ([]byte, error)) ([]byte, error) {
	recent := e.recent[name]
	if i := slices.IndexFunc(recent, func(p part) bool { return reflect.DeepEqual(p.value, value) }); i >= 0 {
		return recent[i].text, nil
	}
	text, err := encode()
	if err != nil {
		return nil, err
	}
	if e.recent == nil {
		e.recent = map[partName][]part{}
	}
	e.recent[name] = append([]part{{value, text}}, recent[:min(len(recent), recentParts-1)]...)
	return text, nil
}
