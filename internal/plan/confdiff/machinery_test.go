package confdiff

import (
	"fmt"
	"net/url"
	"reflect"
	"slices"
	"testing"

	"github.com/siderolabs/talos/pkg/machinery/config/config"
	"go.yaml.in/yaml/v4"

	"github.com/gitopsctl/gitopsctl/internal/talos/talosdoc"
	"github.com/gitopsctl/gitopsctl/internal/yaml/yamlnode"
)

// fill gives each plain string in a value a text of its own, and each list and map one entry.
func fill(value reflect.Value, count *int) {
	*count++
	switch t := value.Type(); {
	case !value.CanSet():
	case t == reflect.TypeFor[string](), t == reflect.TypeFor[[]byte]():
		value.Set(reflect.ValueOf(fmt.Sprint("value", *count)).Convert(t))
	case t == reflect.TypeFor[url.URL]():
		value.Set(reflect.ValueOf(url.URL{Scheme: "https", Host: "a.test", RawQuery: fmt.Sprint("jointoken=", *count)}))
	case t.Kind() == reflect.Pointer && t.Elem().Kind() == reflect.Struct:
		value.Set(reflect.New(t.Elem()))
		fill(value.Elem(), count)
	case t.Kind() == reflect.Struct:
		for field, inner := range value.Fields() {
			if field.Name != "Meta" {
				fill(inner, count)
			}
		}
	case t.Kind() == reflect.Slice:
		value.Set(reflect.MakeSlice(t, 1, 1))
		fill(value.Index(0), count)
	case t.Kind() == reflect.Map && t.Key().Kind() == reflect.String:
		entry := reflect.New(t.Elem()).Elem()
		fill(entry, count)
		value.Set(reflect.MakeMap(t))
		value.SetMapIndex(reflect.ValueOf("a").Convert(t.Key()), entry)
	}
}

func TestAllThatMachineryRedactsIsMasked(t *testing.T) {
	bare := []string{"version: v1alpha1"}
	for _, row := range talosdoc.Rows {
		if len(row.Keys()) == 0 {
			bare = append(bare, "{apiVersion: v1alpha1, kind: "+row.Kind()+"}")
		}
	}
	checked := 0
	for _, text := range bare {
		typed, _ := mustParse(t, []byte(text)).documents[0].Decode()
		secret, ok := typed.(config.SecretDocument)
		if !ok {
			continue
		}
		fill(reflect.ValueOf(typed).Elem(), new(int))
		filled, err := encode(typed)
		if err != nil {
			t.Fatal(text, err)
		}
		secret.Redact("redacted")
		redacted, _ := encode(typed)
		written, _ := yaml.Marshal(filled)
		masked, err := Secrets(written)
		if err != nil {
			t.Fatal(text, err)
		}
		kept := yamlnode.Scalars(redacted)
		yamlnode.Walk(filled, func(key string, n *yaml.Node) {
			if !yamlnode.IsScalar(n) || slices.Contains(kept, n.Value) {
				return
			}
			if checked++; !slices.Contains(masked, n.Value) {
				t.Errorf("%s: %s is not masked", text, key)
			}
		})
	}
	if checked < 20 {
		t.Errorf("machinery redacted only %d values", checked)
	}
}
