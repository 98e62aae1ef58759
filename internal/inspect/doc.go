// Package inspect is the subject of the commands that read specs and change nothing. It holds no code, and its
// packages contact no cluster.
//
//   - explain tells which line set a value.
//   - artifacts lists what a cluster downloads. It alone may use the network, and only when told to fetch.
package inspect
