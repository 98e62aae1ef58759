// Package templates runs the Go templates of another tool's repository, with Sprig's functions.
// A run is bounded, reads nothing but its data, and gives the same text each time.
package templates

import (
	"fmt"
	"io"
	"text/template"
	"text/template/parse"
	"time"

	"github.com/gitopsctl/gitopsctl/internal/yaml/yamlnode"
)

const (
	// maxWork bounds one run. It counts the bytes of each value that is made, and a cost for each step and each call.
	maxWork  = 64 << 20
	stepCost = 64
	callCost = 8 * stepCost
	// maxTime stops a run whose functions are slow for their size.
	maxTime = 10 * time.Second
	// maxWritten bounds the results of all runs. A cluster may not be larger either.
	maxWritten = 256 << 20
)

// Refusal is why a template is not run to its end. It quotes no value.
type Refusal struct{ Message, Hint string }

func (r *Refusal) Error() string { return r.Message }

var errTooMuch = &Refusal{
	"the template takes too long, or makes too much text",
	fmt.Sprintf("a result may have %d MiB, and take about 100,000 calls of functions", yamlnode.MaxFileSize>>20),
}

// Engine runs templates within the limits, one at a time.
type Engine struct {
	functions template.FuncMap
	work      float64
	deadline  time.Time
	// written counts the output of all runs.
	written int
}

// Parse reads a template. Its trees keep their comments.
func (e *Engine) Parse(name, text string) (*template.Template, error) {
	// The first reading finds unknown functions, and the second keeps the comments.
	program, err := template.New(name).Funcs(e.functions).Parse(text)
	if err != nil {
		return nil, err
	}
	parser, trees := parse.New(name), map[string]*parse.Tree{}
	parser.Mode = parse.ParseComments | parse.SkipFuncCheck
	if _, err := parser.Parse(text, "", "", trees); err != nil {
		return nil, err
	}
	for treeName, tree := range trees {
		addSteps(tree.Root)
		if _, err := program.AddParseTree(treeName, tree); err != nil {
			return nil, err
		}
	}
	return program, nil
}

// addSteps puts an empty text around each part of a list, so that a loop that prints nothing still pays.
func addSteps(list *parse.ListNode) {
	if list == nil {
		return
	}
	step := &parse.TextNode{NodeType: parse.NodeText}
	nodes := []parse.Node{step}
	for _, n := range list.Nodes {
		if b := Branch(n); b != nil {
			addSteps(b.List)
			addSteps(b.ElseList)
		}
		nodes = append(nodes, n, step)
	}
	list.Nodes = nodes
}

// Branch returns the lists of an if, a with or a range, and nil for any other node.
func Branch(n parse.Node) *parse.BranchNode {
	switch n := n.(type) {
	case *parse.IfNode:
		return &n.BranchNode
	case *parse.WithNode:
		return &n.BranchNode
	case *parse.RangeNode:
		return &n.BranchNode
	}
	return nil
}

// Execute runs a template from [Engine.Parse]. out gets an empty write after each of its parts.
func (e *Engine) Execute(program *template.Template, out io.Writer, data any) error {
	e.work, e.deadline = 0, time.Now().Add(maxTime)
	return program.Execute(&meter{engine: e, out: out}, data)
}

func (e *Engine) spend(work float64) error {
	if e.work += work; e.work > maxWork || time.Now().After(e.deadline) {
		return errTooMuch
	}
	return nil
}

// meter pays for one run's steps and output.
type meter struct {
	engine *Engine
	out    io.Writer
	size   int
}

func (m *meter) Write(text []byte) (int, error) {
	m.size, m.engine.written = m.size+len(text), m.engine.written+len(text)
	if m.size > yamlnode.MaxFileSize || m.engine.written > maxWritten || m.engine.spend(stepCost) != nil {
		return 0, errTooMuch
	}
	return m.out.Write(text)
}
