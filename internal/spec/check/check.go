// Package check evaluates the CEL expressions of rollout.checks. It touches no file and no network.
package check

import (
	"errors"
	"fmt"
	"sync"

	"github.com/google/cel-go/cel"
)

// The limits of one expression. The cost is that of a Kubernetes validation rule.
const (
	maxLength = 10_000
	maxCost   = 1_000_000
)

var environment = sync.OnceValues(func() (*cel.Env, error) {
	return cel.NewEnv(
		cel.Variable("object", cel.MapType(cel.StringType, cel.DynType)),
		cel.OptionalTypes(),
		cel.CrossTypeNumericComparisons(true),
		cel.ParserExpressionSizeLimit(maxLength),
	)
})

// Program is a compiled expression over the variable "object". It is safe for concurrent use.
type Program struct {
	program cel.Program
}

// Compile checks an expression's syntax and types.
func Compile(expression string) (*Program, error) {
	env, err := environment()
	if err != nil {
		return nil, err
	}
	ast, issues := env.Compile(expression)
	if issues.Err() != nil {
		first := issues.Errors()[0]
		return nil, fmt.Errorf("column %d: %s", first.Location.Column()+1, first.Message)
	}
	if t := ast.OutputType(); !t.IsExactType(cel.BoolType) && !t.IsExactType(cel.DynType) {
		return nil, fmt.Errorf("it gives %s, not true or false", t)
	}
	program, err := env.Program(ast, cel.CostLimit(maxCost))
	if err != nil {
		return nil, err
	}
	return &Program{program: program}, nil
}

// Holds evaluates the expression. A field that the object lacks is an error, and never true.
// The error can quote a value of the object.
func (p *Program) Holds(object map[string]any) (bool, error) {
	result, _, err := p.program.Eval(map[string]any{"object": object})
	if err != nil {
		return false, err
	}
	holds, ok := result.Value().(bool)
	if !ok {
		return false, errors.New("the expression gives " + result.Type().TypeName() + ", not true or false")
	}
	return holds, nil
}
