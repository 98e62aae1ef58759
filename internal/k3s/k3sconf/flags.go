// Package k3sconf knows how K3s is configured: its flags, its files, how it merges them,
// and where its releases are. It touches no file and no network.
package k3sconf

import (
	_ "embed"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/agnivade/levenshtein"
)

// NewestMinor is the last minor of K3s 1 whose flags the table holds.
const NewestMinor = 37

//go:embed flags.tsv
var flagTable string

// Type is the kind of value that a flag takes.
type Type string

// The types.
const (
	String   Type = "string"
	Int      Type = "int"
	Bool     Type = "bool"
	Duration Type = "duration"
	List     Type = "list"
)

// Flag is one key of config.yaml.
type Flag struct {
	Server, Agent bool
	Type          Type
	// Critical values must be the same on all servers.
	Critical bool
	Secret   bool
	// Since holds the first release of each minor that gained the flag late, oldest first.
	Since []string
}

var flags = sync.OnceValue(func() map[string]Flag {
	table := map[string]Flag{}
	for _, line := range strings.Split(strings.TrimSpace(flagTable), "\n")[1:] {
		column := strings.Fields(line)
		flag := Flag{
			Server:   column[1] != "agent",
			Agent:    column[1] != "server",
			Type:     Type(column[2]),
			Critical: column[3] == "yes",
			Secret:   column[4] == "yes",
		}
		if column[5] != "-" {
			flag.Since = strings.Split(column[5], ",")
		}
		table[column[0]] = flag
	}
	return table
})

// Lookup finds a flag by its name.
func Lookup(name string) (Flag, bool) {
	flag, known := flags()[name]
	return flag, known
}

// Nearest returns the flag that a misspelt name most resembles, or "" if none does.
func Nearest(name string) string {
	nearest, least := "", len(name)/2+1
	for _, candidate := range slices.Sorted(maps.Keys(flags())) {
		if distance := levenshtein.ComputeDistance(strings.ToLower(name), candidate); distance < least {
			nearest, least = candidate, distance
		}
	}
	return nearest
}
