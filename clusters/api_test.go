package clusters_test

import (
	"go/token"
	"reflect"
	"strings"
	"testing"

	"github.com/gitopsctl/gitopsctl/clusters"
)

func TestACallerCanNameEveryTypeThatItIsGiven(t *testing.T) {
	seen := map[reflect.Type]bool{}
	var visit func(goType reflect.Type)
	visit = func(goType reflect.Type) {
		home := goType.PkgPath()
		if seen[goType] || home != "" && !strings.Contains(home, "gitopsctl") {
			return
		}
		seen[goType] = true
		if home != "" && (strings.Contains(home, "/internal/") || !token.IsExported(goType.Name())) {
			t.Errorf("a caller cannot name %s", goType)
		}
		for method := range goType.Methods() {
			visit(method.Type)
		}
		switch goType.Kind() {
		case reflect.Pointer, reflect.Slice, reflect.Map:
			visit(goType.Elem())
		case reflect.Func:
			for result := range goType.Outs() {
				visit(result)
			}
		case reflect.Struct:
			for field := range goType.Fields() {
				if field.IsExported() {
					visit(field.Type)
				}
			}
		}
	}
	visit(reflect.TypeOf(clusters.Load))
	if !seen[reflect.TypeFor[clusters.Setting]()] || !seen[reflect.TypeFor[clusters.Jump]()] {
		t.Errorf("only %d types were reached", len(seen))
	}
}
