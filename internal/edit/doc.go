// Package edit is the subject of the commands that write specs. It holds no code. Its packages write to the
// fleet's folder, and never to a cluster.
//
//   - scaffold starts a new cluster.
//   - importer makes a spec from a talhelper repository or from a running cluster.
//   - bump moves versions to newer releases.
package edit
