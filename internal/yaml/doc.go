// Package yaml is the subject of reading and writing YAML. It holds no code, and its packages touch nothing
// outside the process.
//
//   - yamlnode is the one reader, with its alias expander and its limits. It gives the library's own nodes, which
//     keep their lines and comments, and has the functions that read and edit them.
//   - yamltree is what that reader's nodes become in a spec: immutable values that are merged in layers.
package yaml
