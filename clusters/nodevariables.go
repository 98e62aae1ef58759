package clusters

import (
	"fmt"

	"github.com/gitopsctl/gitopsctl/internal/yaml/yamltree"
)

// nodeVars starts the name of each variable from a node's vars.
const nodeVars = "node.vars"

// nodeVariables holds the variables that differ from node to node. It is nil outside a node's settings.
type nodeVariables struct {
	// title names the node in a message.
	title  string
	values map[string]*yamltree.Node
	// talosVersion is the node's setting, with its variables replaced, and talos is what talos.version then stands for.
	talosVersion, talos *yamltree.Node
}

// ownTalos returns the node's Talos release, or nil if it has the cluster's.
func (n *nodeVariables) ownTalos() *yamltree.Node {
	if n == nil {
		return nil
	}
	return n.talos
}

// nodeVariables defines a node's variables from its merged settings. Each may use those that come before it.
func (l *loader) nodeVariables(settings *yamltree.Node) *nodeVariables {
	// A stand-in for what is missing keeps one mistake from being reported at each use.
	missing := settings.WithEntries(nil).WithText(yamltree.String, "missing")
	node := &nodeVariables{
		title: "the node at " + positionOf(settings).String(), values: map[string]*yamltree.Node{"node.name": missing},
	}
	if name := l.substitute(settings.Get("name"), nil); name.Text() != "" && !l.rejected[name] {
		node.values["node.name"] = name.WithText(yamltree.String, name.Value)
		if !name.Secret {
			node.title = fmt.Sprintf("node %.80q", name.Value)
		}
	}
	if vars := settings.Get("vars"); l.isMap(vars, nodeVars) {
		l.define(node.values, nodeVars, vars)
	}
	address := l.substitute(settings.Get("address"), node)
	node.values["node.address"] = missing
	if address.Text() != "" && !l.rejected[address] {
		node.values["node.address"] = address.WithText(yamltree.String, Node{Address: address.Value}.Host())
	}
	node.talosVersion = l.substitute(settings.Get("talosVersion"), node)
	if own := node.talosVersion; own.Text() != "" && !own.Secret && !l.rejected[own] {
		node.talos = asVersion(own)
	}
	return node
}

// substituteSettings replaces the variables in a node's settings. Its vars stay as written, like the cluster's:
// a value that a layer shares may need another that only the nodes that use it have.
func (l *loader) substituteSettings(settings *yamltree.Node, node *nodeVariables) *yamltree.Node {
	vars := settings.Get("vars")
	if vars == nil && node.talosVersion == nil {
		return l.substitute(settings, node)
	}
	rest := l.substitute(settings.With("vars", nil).With("talosVersion", nil), node)
	return rest.With("vars", vars).With("talosVersion", node.talosVersion)
}

// lookUpInNode is lookUp for a variable of the node. The value may hold variables itself.
func (l *loader) lookUpInNode(at *yamltree.Node, name, shown string, node *nodeVariables) *yamltree.Node {
	switch {
	case node != nil && node.values[name] != nil:
		return node.values[name]
	case node == nil || name == "node.address":
		l.fail(at, "it works in node settings and patches", "the variable %s has no value here", shown)
	default:
		l.fail(at, l.variableHint(name, node), "%s has no value for the variable %s", node.title, shown)
	}
	return nil
}
