package talosdoc

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/siderolabs/talos/pkg/machinery/config/types/v1alpha1"

	"github.com/gitopsctl/gitopsctl/internal/talos/talosdoc/newkinds"
)

func kindRows() []*Row {
	return slices.DeleteFunc(slices.Clone(Rows), func(row *Row) bool { return len(row.keys) > 0 })
}

// The table is written by hand. Machinery and a real Talos 1.12 check it.
func TestKinds(t *testing.T) {
	for _, row := range kindRows() {
		if !(Document{APIVersion: "v1alpha1", Kind: row.kind}).Known() {
			t.Errorf("machinery does not know %s", row.kind)
		}
		if row.Since < 12 || row.Since == newkinds.Since {
			continue
		}
		file := filepath.Join(t.TempDir(), "config.yaml")
		if err := os.WriteFile(file, []byte("apiVersion: v1alpha1\nkind: "+row.kind), 0o600); err != nil {
			t.Fatal(err)
		}
		output, err := exec.Command("talosctl", "validate", "--mode", "metal", "--config", file).CombinedOutput()
		if err != nil && len(output) == 0 {
			t.Fatal(err)
		}
		if refused := bytes.Contains(output, []byte("not registered")); refused != (row.Since > 12) {
			t.Errorf("%s is listed for 1.%d, and talosctl 1.12 says: %s", row.kind, row.Since, output)
		}
	}
}

// Machinery's registry is internal and its schema lacks some kinds, so this reads its source.
func TestEveryKindOfMachineryHasARow(t *testing.T) {
	const types = "github.com/siderolabs/talos/pkg/machinery/config/types/v1alpha1"
	folder, err := exec.Command("go", "list", "-f", "{{.Dir}}", types).Output()
	if err != nil {
		t.Fatal(err)
	}
	root := filepath.Dir(strings.TrimSpace(string(folder)))
	files, _ := filepath.Glob(root + "/*/*.go")
	deeper, _ := filepath.Glob(root + "/*/*/*.go")
	registration := regexp.MustCompile(`registry\.Register\((\w+),`)
	var registered, listed []string
	for _, file := range append(files, deeper...) {
		source, err := os.ReadFile(file)
		if err != nil {
			t.Fatal(err)
		}
		for _, call := range registration.FindAllStringSubmatch(string(source), -1) {
			constant := regexp.MustCompile(`\b` + call[1] + ` += "(\w+)"`).FindSubmatch(source)
			if constant == nil {
				t.Fatalf("%s registers %s, which it does not define", file, call[1])
			}
			registered = append(registered, string(constant[1]))
		}
	}
	for _, row := range kindRows() {
		if newkinds.Types[row.kind] == nil {
			listed = append(listed, row.kind)
		}
	}
	slices.Sort(registered)
	if slices.Sort(listed); !slices.Equal(registered, listed) {
		t.Errorf("machinery registers\n%v\nand the table has\n%v", registered, listed)
	}
}

// exists reports whether a value of type t can hold something at a path.
func exists(t reflect.Type, keys []string) bool {
	for t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	switch {
	case len(keys) == 0, t == reflect.TypeFor[v1alpha1.Unstructured]():
		return true
	case t.Kind() == reflect.Map, t.Kind() == reflect.Slice && keys[0] == Any:
		return exists(t.Elem(), keys[1:])
	case t.Kind() == reflect.Struct:
		for key, field := range fieldsOf(t) {
			if matches(keys[:1], []string{key}) && exists(field, keys[1:]) {
				return true
			}
		}
	}
	return false
}

// A misspelt path would mask nothing and guard nothing.
func TestEveryPathIsAFieldOfMachinery(t *testing.T) {
	var paths []Path
	for _, row := range Rows {
		paths = append(paths, row.Path, row.SupersededBy, row.Disabled)
		for _, key := range []string{row.Key, row.Selector} {
			if key != "" {
				paths = append(paths, row.Path+".*."+Path(key))
			}
		}
	}
	for _, s := range successors {
		paths = append(paths, s.refuses...)
		for _, move := range s.moves {
			paths = append(paths, move.Old, move.New)
		}
	}
	for kind := range newkinds.Types {
		paths = append(paths, Path(kind))
	}
	for _, path := range slices.DeleteFunc(paths, func(path Path) bool { return path == "" }) {
		kind, keys := path.Split()
		typed := Document{APIVersion: "v1alpha1", Kind: kind}.empty()
		if typed != nil && kind != Main {
			typed = newOpen(kind)
		}
		if typed == nil || !exists(reflect.TypeOf(fieldsIn(typed)), keys) {
			t.Errorf("there is no %s", path)
		}
	}
}

func TestRowsDoNotContradict(t *testing.T) {
	for _, row := range Rows {
		if row.Path.Row() != row {
			t.Errorf("%s has two rows", row.Path)
		}
		if row.kind != Main && Path(row.kind).Row() == nil {
			t.Errorf("the kind of %s has no row", row.Path)
		}
		if row.Since != 0 && len(row.keys) > 0 && row.kind != Main {
			t.Errorf("%s is a field of a kind, whose first version nothing checks", row.Path)
		}
		for _, inner := range Rows {
			if row.From != "" && inner.From != "" && strings.HasPrefix(string(inner.Path), string(row.Path)+".") {
				t.Errorf("both %s and %s say where it is rendered from", row.Path, inner.Path)
			}
		}
	}
}

func TestRulesAt(t *testing.T) {
	for _, test := range []struct {
		kind string
		keys []string
		want Rules
	}{
		{Main, []string{"machine", "fieldOfTheFuture"}, Rules{Effect: Reboot}},
		{Main, []string{"machine", "features"}, Rules{Effect: Reboot}},
		{Main, []string{"machine", "features", "kubePrism", "port"}, synced},
		{Main, []string{"machine", "network", "interfaces", Any, "mtu"}, trial},
		{Main, []string{"machine", "network", "hostname"}, live},
		{Main, []string{"cluster", "etcd", "extraArgs", "a"}, atBoot},
		{Main, []string{"cluster", "proxy", "mode"}, synced},
		{Main, []string{"cluster", "proxy", "disabled"}, live},
		// A key is never taken apart, whatever it spells.
		{Main, []string{"machine", "network.interfaces"}, Rules{Effect: Reboot}},
		{Main, []string{"machine", "registries", "config", "a.auth.b", "tls"}, pulls},
		{
			Main, []string{"machine", "registries", "config", "registry.test", "auth", "username"},
			Rules{Effect: Live, BeforeUpgrade: true, LiveSince: 14, Note: registryAuth.Note},
		},
		{"LinkConfig", []string{"mtu"}, trial},
		{"HostnameConfig", nil, live},
		{"FutureConfig", nil, live},
		{"FutureLinkConfig", []string{"a"}, trial},
		{"RegistryFutureConfig", nil, pulls},
	} {
		if got := RulesAt(test.kind, test.keys...); got != test.want {
			t.Errorf("%s %q: got %+v, want %+v", test.kind, test.keys, got, test.want)
		}
	}
}

func TestNothingIsUpgradedBeforeTheAPIServerOrAfterTheKubelet(t *testing.T) {
	var names []string
	for _, component := range Components {
		names = append(names, component.Name)
	}
	if want := []string{APIServer, ControllerManager, Scheduler, Proxy, Kubelet}; !slices.Equal(names, want) {
		t.Errorf("got %v", names)
	}
}

func TestSimilarKind(t *testing.T) {
	for name, want := range map[string]string{"Linkconfg": "LinkConfig", "FutureThing": "", "X": ""} {
		if got := SimilarKind(name); got != want {
			t.Errorf("%s is like %q, want %q", name, got, want)
		}
	}
}
