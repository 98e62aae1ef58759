package machineconfig

import (
	"cmp"
	"fmt"
	"reflect"
	"slices"
	"sort"
	"strings"
	"sync/atomic"

	"github.com/siderolabs/talos/pkg/machinery/config/config"
	"github.com/siderolabs/talos/pkg/machinery/config/configpatcher"
	"github.com/siderolabs/talos/pkg/machinery/config/container"
	"github.com/siderolabs/talos/pkg/machinery/config/types/v1alpha1"
	"go.yaml.in/yaml/v4"

	"github.com/gitopsctl/gitopsctl/internal/talos/talosdoc"
	"github.com/gitopsctl/gitopsctl/internal/version"
	"github.com/gitopsctl/gitopsctl/internal/yaml/yamlnode"
)

var operationNames = []string{"add", "remove", "replace", "move", "copy", "test"}

// operationsStep is a JSON6902 patch. Machinery refuses one on a config of several
// documents, so it is given the main document alone.
type operationsStep struct {
	operations []*yaml.Node
	tolerates  func(string) bool
	// last spares the next node the trip through JSON, when its main document is the same.
	last atomic.Pointer[operationsResult]
}

type operationsResult struct {
	before *v1alpha1.Config
	after  config.Document
	text   []byte
}

func (p *patch) addOperations(list *yaml.Node) {
	step := &operationsStep{tolerates: p.tolerates}
	// Each step takes the whole main document through JSON, so lists that follow each other make one.
	if last := len(p.steps) - 1; last >= 0 {
		if earlier, ok := p.steps[last].(*operationsStep); ok {
			step, p.steps = earlier, p.steps[:last]
		}
	}
	for _, operation := range list.Content {
		name, path := yamlnode.Text(operation, "op"), yamlnode.Text(operation, "path")
		switch {
		case p.standsIn(name + path):
		case !slices.Contains(operationNames, name) || !strings.HasPrefix(path, "/"):
			p.refuse(operation.Line, "a JSON6902 operation needs an op, and a path that starts with /",
				"op is one of "+strings.Join(operationNames, ", "))
		case (name == "add" || name == "replace") && yamlnode.Lookup(operation, "value") == nil:
			p.refuse(operation.Line, fmt.Sprintf("%s %s has no value", name, path), "")
		default:
			step.operations = append(step.operations, operation)
		}
	}
	if len(step.operations) > 0 {
		p.steps = append(p.steps, step)
	}
}

func (s *operationsStep) applyTo(d *patching) *finding {
	main := d.main
	result := s.last.Load()
	// The text can hold what the type loses, such as an empty map that this patch adds to.
	if d.mainText != nil || result == nil || !reflect.DeepEqual(result.before, main) {
		var f *finding
		if result, f = s.run(d, s.operations); f != nil {
			return s.firstFailure(d, f)
		}
		if d.mainText == nil {
			s.last.Store(result)
		}
	}
	d.adopt(result)
	return nil
}

// manyOperationPatches is how many JSON6902 patches in a row are worth one trip through JSON together.
const manyOperationPatches = 8

// applyOperationsAtOnce applies the first patches together, if they are many and hold only operations that all apply.
// It returns how many it applied.
func (d *patching) applyOperationsAtOnce(patches []*patch) int {
	count := 0
	for !d.operationsFailed && count < len(patches) && patches[count].onlyOperations() != nil {
		count++
	}
	if count < manyOperationPatches {
		return 0
	}
	together := &operationsStep{tolerates: patches[0].tolerates}
	for _, p := range patches[:count] {
		together.operations = append(together.operations, p.onlyOperations().operations...)
	}
	result, f := together.run(d, together.operations)
	if d.operationsFailed = f != nil; d.operationsFailed {
		return 0
	}
	d.adopt(result)
	return count
}

// onlyOperations returns the step of a patch that is nothing but sound operations, or nil.
func (p *patch) onlyOperations() *operationsStep {
	if len(p.steps) != 1 || len(p.findings) > 0 || p.sealed {
		return nil
	}
	step, _ := p.steps[0].(*operationsStep)
	return step
}

func (d *patching) adopt(result *operationsResult) {
	d.main, d.mainText = result.after.Clone().(*v1alpha1.Config), result.text
}

// firstFailure narrows a failure down to its operation.
func (s *operationsStep) firstFailure(d *patching, whole *finding) *finding {
	failure := whole
	sort.Search(len(s.operations)-1, func(i int) bool {
		_, f := s.run(d, s.operations[:i+1])
		failure = cmp.Or(f, failure)
		return f != nil
	})
	return failure
}

// run applies operations to the main document, and blames any failure on the last of them.
func (s *operationsStep) run(d *patching, operations []*yaml.Node) (*operationsResult, *finding) {
	last := operations[len(operations)-1]
	fail := func(message, hint string) (*operationsResult, *finding) {
		message = fmt.Sprintf("%s %s: %s", yamlnode.Text(last, "op"), yamlnode.Text(last, "path"), message)
		return nil, &finding{line: last.Line, message: message, hint: hint}
	}
	main := d.main
	d.trips++
	input := configpatcher.WithConfig(container.NewV1Alpha1(main))
	if d.mainText != nil {
		input = configpatcher.WithBytes(d.mainText)
	}
	text, err := applyOperations(input, operations)
	if err != nil {
		return fail("the operation does not apply to the main document",
			"the path, or for add its parent, must exist; "+
				"a merge patch creates what is missing, and reaches the other documents")
	}
	documents, err := talosdoc.Parse(text)
	if err != nil || len(documents) != 1 || documents[0].Kind != talosdoc.Main {
		return fail("the result is not a main document", "")
	}
	after, mistakes := decodeTolerantly(documents[0], version.Machinery, s.tolerates)
	if len(mistakes) > 0 {
		return fail(mistakes[0].Message, mistakes[0].Hint)
	}
	return &operationsResult{before: main.DeepCopy(), after: after, text: text}, nil
}

// applyOperations returns errors that may quote the config.
func applyOperations(input configpatcher.Input, operations []*yaml.Node) ([]byte, error) {
	text, err := yaml.Marshal(operations)
	if err != nil {
		return nil, err
	}
	loaded, err := configpatcher.LoadPatch(text)
	if err != nil {
		return nil, err
	}
	output, err := configpatcher.Apply(input, []configpatcher.Patch{loaded})
	if err != nil {
		return nil, err
	}
	return output.Bytes()
}
