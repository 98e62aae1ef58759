package report

import (
	"regexp"
	"slices"
	"strings"
)

// Command is the one that a plan was made for. Advice starts from it, so that it works where it is read.
// The zero value is a plain apply.
type Command struct {
	Verb string
	// Args follow the cluster's name.
	Args []string
}

// InComment is for a pull request. An apply there must name a plan that was shown, so every way forward is a new plan.
var InComment = Command{Verb: "plan"}

var plainWord = regexp.MustCompile(`^[\w./:@=+,-]+$`)

// line returns the whole command for a cluster, as a shell takes it.
func (c Command) line(cluster string, more ...string) string {
	if c.Verb == "" {
		c.Verb = "apply"
	}
	words := slices.Concat([]string{"gitopsctl", c.Verb, cluster}, c.Args, more)
	for i, word := range words {
		if !plainWord.MatchString(word) {
			words[i] = "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
		}
	}
	return strings.Join(words, " ")
}
