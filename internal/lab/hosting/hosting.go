// Package hosting runs a real Gitea, and stand-ins for GitHub and GitLab, on loopback.
// It plays the people on them, and shares no code with the adapters that it tests.
// It starts gitea and git, which write to a temporary folder.
package hosting

import (
	"fmt"
	"os/exec"
	"strings"

	"github.com/gitopsctl/gitopsctl/internal/lab/gitenv"
)

// The accounts. Operator and Reviewer can push, and are the members of Team.
const (
	Bot      = "gitopsctl"
	Operator = "operator"
	Reviewer = "reviewer"
	Stranger = "stranger"

	Owner = "platform"
	Team  = Owner + "/operators"
)

// Access is what a controller needs to reach a repository.
type Access struct {
	Kind, URL, Repository, CloneURL string
	// Token is the bot's.
	Token string
}

// Comment is a comment as a person sees it.
type Comment struct {
	ID           int64
	Author, Body string
}

// Status is the latest commit status of one name.
type Status struct {
	// State is pending, success or failure.
	State, Description, URL string
	// Ref is the one whose pipeline has the status. Only GitLab has that.
	Ref string
}

// Visibility says who can read a repository.
type Visibility string

// The visibilities. Every account of the company or the server can read what is internal.
const (
	Public   Visibility = "public"
	Internal Visibility = "internal"
	Private  Visibility = "private"
)

// Repository is what people can do with one repository, whose default branch is main.
type Repository interface {
	Access() Access
	// SetVisibility changes who can read the repository, which is public at first.
	SetVisibility(Visibility) error
	// Hook sends the repository's events to url.
	Hook(url, secret string) error
	// Push force-pushes branches from the clone in dir.
	Push(dir string, branches ...string) error
	Open(user, branch, title string) (number int, err error)
	// OpenFromOutside proposes a branch of the clone in dir without pushing it to a branch of the repository.
	OpenFromOutside(user, dir, branch string) (number int, err error)
	Comment(user string, number int, body string) (id int64, err error)
	Edit(id int64, body string) error
	Approve(user string, number int) error
	Merge(number int) (commit string, err error)
	Close(number int) error

	Comments(number int) ([]Comment, error)
	// Reactions returns the bot's.
	Reactions(comment int64) ([]string, error)
	Statuses(commit string) (map[string]Status, error)
}

// git runs git in dir, untouched by the user's own settings.
func git(dir string, args ...string) (string, error) {
	command := exec.Command("git",
		append([]string{"-c", "user.name=" + Operator, "-c", "user.email=operator@example.test"}, args...)...)
	command.Dir = dir
	command.Env = gitenv.Isolated()
	output, err := command.CombinedOutput()
	if err != nil {
		return "", fmt.Errorf("git %s: %w: %s", args[0], err, output)
	}
	return strings.TrimSpace(string(output)), nil
}
