package hosting

import (
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"
	"unicode/utf8"
)

var gitlabLimits = limits{defaultPage: 20, calls: 2000, period: minute, writes: 60, refusal: http.StatusTooManyRequests}

type gitlab struct{ *StandIn }

// StartGitLab serves GitLab's API for a project in the empty folder dir.
func StartGitLab(dir string) (s *StandIn, err error) {
	g, mux := &gitlab{}, http.NewServeMux()
	if g.StandIn, err = newStandIn(dir, g, mux); err != nil {
		return nil, err
	}
	project := "/projects/" + url.PathEscape(standInPath)
	paths := strings.NewReplacer(" ", " /api/v4", "~", project, "!", project+"/merge_requests/{number}")
	for pattern, handle := range g.routes() {
		mux.Handle(paths.Replace(pattern), g.handler(gitlabLimits, func(r *http.Request) bool {
			return r.Header.Get("Private-Token") == g.token
		}, handle))
	}
	return g.StandIn, nil
}

func (g *gitlab) routes() map[string]func(call) (int, any) {
	return map[string]func(call) (int, any){
		"GET /user": func(call) (int, any) { return http.StatusOK, object{"username": Bot} },
		"GET ~": func(call) (int, any) {
			return http.StatusOK, object{
				"id": repositoryID, "default_branch": "main", "http_url_to_repo": g.Access().CloneURL,
				"visibility": g.visible,
			}
		},
		"GET /groups/" + url.PathEscape(Team) + "/members/all": func(c call) (int, any) {
			return page(c, []string{Operator, Reviewer, Stranger}, func(user string) object {
				const guest, developer = 10, 30
				level := guest
				if inTeam(user) {
					level = developer
				}
				return object{"username": user, "state": "active", "access_level": level}
			})
		},
		"GET ~/merge_requests": func(c call) (int, any) {
			return page(c, g.listPulls(c.FormValue("state") == "opened", c.FormValue("order_by") == "updated_at"),
				g.showPull)
		},
		"GET ~/repository/commits/{sha}/merge_requests": func(c call) (int, any) {
			return page(c, g.containing(c.PathValue("sha")), g.showPull)
		},

		"GET !":           func(c call) (int, any) { return http.StatusOK, g.showPull(c.pull) },
		"GET !/approvals": g.approvals,
		"GET !/versions": func(c call) (int, any) {
			heads := slices.Clone(c.pull.heads)
			slices.Reverse(heads)
			return page(c, heads, func(h stamped) object {
				return object{"head_commit_sha": h.commit, "created_at": h.time}
			})
		},
		"GET !/notes": func(c call) (int, any) {
			notes := g.notesOf(c.pull)
			if c.FormValue("sort") != "asc" {
				slices.Reverse(notes)
			}
			return page(c, notes, g.showNote)
		},
		"POST !/notes":       g.writeNote,
		"PUT !/notes/{note}": g.writeNote,
		"GET !/notes/{note}/award_emoji": func(c call) (int, any) {
			return page(c, c.note.reactions, func(name string) object {
				return object{"name": name, "user": object{"username": Bot}}
			})
		},
		"POST !/notes/{note}/award_emoji": g.react,

		"POST ~/statuses/{sha}":                   g.status,
		"GET ~/repository/commits/{sha}/statuses": g.listStatuses,
	}
}

func (*gitlab) kind() string              { return "gitlab" }
func (*gitlab) headRef(number int) string { return fmt.Sprintf("refs/merge-requests/%d/head", number) }

func (*gitlab) showPull(p *pull) object {
	source := repositoryID
	if p.fork {
		source = forkID
	}
	return object{
		"iid": p.number, "state": strings.Replace(p.state, "open", "opened", 1), "author": object{"username": p.author},
		"sha": p.head(), "target_branch": "main", "source_project_id": source, "target_project_id": repositoryID,
		"source_branch": p.sourceBranch(), "merge_commit_sha": p.mergeCommit, "updated_at": p.updated,
	}
}

func (*gitlab) showNote(n *note) object {
	return object{
		"id": n.ID, "body": n.Body, "author": object{"username": n.Author}, "system": n.system,
		"created_at": n.created.Truncate(time.Millisecond), "updated_at": n.updated.Truncate(time.Millisecond),
	}
}

// approvals name no commit.
func (*gitlab) approvals(c call) (int, any) {
	var by []object
	for _, a := range c.pull.approvals {
		by = append(by, object{"user": object{"username": a.user}})
	}
	return http.StatusOK, object{"approvals_left": 0, "approved_by": by}
}

func (g *gitlab) writeNote(c call) (int, any) {
	body := c.fields["body"]
	switch {
	case body == "" || utf8.RuneCountInString(body) > 1_000_000:
		return refusal(http.StatusBadRequest, "Note is empty or too long (maximum is 1000000 characters)")
	case strings.Contains("\n"+strings.ReplaceAll(body, "\r", ""), "\n/"):
		// GitLab would run it under the bot's name. Refusing it makes a test fail.
		return refusal(http.StatusBadRequest, "the note holds a quick action")
	case c.note == nil:
		return http.StatusCreated, g.showNote(g.addNote(c.pull, Bot, body, false))
	}
	g.editNote(c.note, body)
	return http.StatusOK, g.showNote(c.note)
}

func (*gitlab) react(c call) (int, any) {
	if slices.Contains(c.note.reactions, c.fields["name"]) {
		return refusal(http.StatusNotFound, "404 Award Emoji Name has already been taken Not Found")
	}
	c.note.reactions = append(c.note.reactions, c.fields["name"])
	c.note.updated = time.Now().Add(time.Second) // As if it had been edited.
	return http.StatusCreated, object{}
}

func (g *gitlab) event(p *pull, n *note) object {
	e := object{"project": object{"path_with_namespace": standInPath}}
	switch {
	case p == nil:
		e["object_kind"], e["after"] = "push", strings.Repeat("0", 40)
	case n == nil || n.system:
		e["object_kind"], e["object_attributes"] = "merge_request", g.showPull(p)
	default:
		action := "update"
		if n.updated.Equal(n.created) {
			action = "create"
		}
		e["object_kind"], e["merge_request"] = "note", g.showPull(p)
		e["object_attributes"] = object{"id": n.ID, "action": action}
	}
	return e
}

func (*gitlab) sign(h http.Header, secret string, _ []byte) { h.Set("X-Gitlab-Token", secret) }
