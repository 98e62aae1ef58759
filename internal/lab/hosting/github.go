package hosting

import (
	"crypto/hmac"
	"crypto/rsa"
	"crypto/sha256"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/golang-jwt/jwt/v4"
)

// The IDs of the GitHub App that StartGitHub can know.
const (
	AppID          = 41
	InstallationID = 42
)

var githubLimits = limits{
	defaultPage: 30, calls: 5000, period: 60 * minute, writes: 80, refusal: http.StatusForbidden, conditional: true,
}

type github struct {
	*StandIn
	// app is nil when the token is a personal one.
	app *rsa.PublicKey
}

// StartGitHub serves GitHub Enterprise's API for a repository in the empty folder dir. Given an
// App's key, the token is that App's installation token, and the bot is Bot with "[bot]" added.
func StartGitHub(dir string, app *rsa.PublicKey) (s *StandIn, err error) {
	g, mux := &github{app: app}, http.NewServeMux()
	if g.StandIn, err = newStandIn(dir, g, mux); err != nil {
		return nil, err
	}
	route := func(pattern string, authorised func(*http.Request) bool, handle func(call) (int, any)) {
		pattern = strings.NewReplacer(" ", " /api/v3", "~", "/repos/"+standInPath).Replace(pattern)
		mux.Handle(pattern, g.handler(githubLimits, authorised, handle))
	}
	route("GET /app", g.isApp, func(call) (int, any) { return http.StatusOK, object{"id": AppID, "slug": Bot} })
	route(fmt.Sprintf("POST /app/installations/%d/access_tokens", InstallationID), g.isApp, func(call) (int, any) {
		return http.StatusCreated, object{"token": g.token, "expires_at": time.Now().Add(time.Hour)}
	})
	for pattern, handle := range g.routes() {
		route(pattern, g.hasToken, handle)
	}
	return g.StandIn, nil
}

func (g *github) routes() map[string]func(call) (int, any) {
	return map[string]func(call) (int, any){
		"GET /user": g.user,
		"GET ~": func(call) (int, any) {
			return http.StatusOK, object{
				"id": repositoryID, "default_branch": "main", "clone_url": g.Access().CloneURL,
				"visibility": g.visible, "private": g.visible != Public,
			}
		},
		"GET /orgs/" + Owner + "/teams/operators/memberships/{user}": func(c call) (int, any) {
			if !inTeam(c.PathValue("user")) {
				return refusal(http.StatusNotFound, "Not Found")
			}
			return http.StatusOK, object{"state": "active"}
		},
		"GET ~/pulls": func(c call) (int, any) {
			return page(c, g.listPulls(c.FormValue("state") != "all", c.FormValue("sort") == "updated"), g.showPull)
		},
		"GET ~/pulls/{number}": func(c call) (int, any) { return http.StatusOK, g.showPull(c.pull) },
		"GET ~/commits/{sha}/pulls": func(c call) (int, any) {
			return page(c, g.containing(c.PathValue("sha")), g.showPull)
		},
		"GET ~/pulls/{number}/reviews": func(c call) (int, any) {
			return page(c, c.pull.approvals, func(a stamped) object {
				return object{"user": object{"login": a.user}, "state": "APPROVED", "commit_id": a.commit}
			})
		},
		"GET ~/issues/{number}/comments": func(c call) (int, any) {
			return page(c, slices.DeleteFunc(g.notesOf(c.pull), func(n *note) bool { return n.system }), g.showNote)
		},
		"POST ~/issues/{number}/comments": g.writeNote,
		"PATCH ~/issues/comments/{note}":  g.writeNote,
		"GET ~/issues/comments/{note}/reactions": func(c call) (int, any) {
			return page(c, c.note.reactions, func(r string) object {
				return object{"content": r, "user": object{"login": g.login()}}
			})
		},
		"POST ~/issues/comments/{note}/reactions": g.react,
		"POST ~/statuses/{sha}":                   g.status,
		"GET ~/git/matching-refs/{prefix...}":     g.matchingRefs,
	}
}

func (*github) kind() string              { return "github" }
func (*github) headRef(number int) string { return fmt.Sprintf("refs/pull/%d/head", number) }

func (g *github) login() string {
	if g.app != nil {
		return Bot + "[bot]"
	}
	return Bot
}

func (g *github) hasToken(r *http.Request) bool {
	_, token, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	return token == g.token
}

func (g *github) isApp(r *http.Request) bool {
	var claims jwt.RegisteredClaims
	_, err := jwt.ParseWithClaims(strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer "), &claims,
		func(*jwt.Token) (any, error) { return g.app, nil }, jwt.WithValidMethods([]string{"RS256"}))
	shortLived := claims.ExpiresAt != nil && time.Until(claims.ExpiresAt.Time) <= 10*time.Minute
	return err == nil && claims.Issuer == fmt.Sprint(AppID) && shortLived
}

func (g *github) user(call) (int, any) {
	if g.app != nil {
		return refusal(http.StatusForbidden, "Resource not accessible by integration")
	}
	return http.StatusOK, object{"login": Bot}
}

// seconds is how GitHub writes a time.
func seconds(t time.Time) string { return t.UTC().Format(time.RFC3339) }

func (g *github) matchingRefs(c call) (int, any) {
	listing, err := git(g.bare, "for-each-ref", "--format=%(objectname) %(refname)")
	if err != nil {
		return refusal(http.StatusInternalServerError, err.Error())
	}
	refs := []object{}
	for line := range strings.SplitSeq(listing, "\n") {
		if commit, ref, _ := strings.Cut(line, " "); strings.HasPrefix(ref, "refs/"+c.PathValue("prefix")) {
			refs = append(refs, object{"ref": ref, "object": object{"type": "commit", "sha": commit}})
		}
	}
	return http.StatusOK, refs
}

func (g *github) showPull(p *pull) object {
	// A pull request embeds its repository, and so changes with every push to any branch.
	base := object{"ref": "main", "repo": object{"id": repositoryID, "pushed_at": seconds(g.pushed)}}
	head := object{"sha": p.head(), "ref": p.sourceBranch(), "repo": object{"id": repositoryID}}
	if p.fork {
		head["repo"] = object{"id": forkID}
	}
	shown := object{
		"number": p.number, "state": p.state, "user": object{"login": p.author}, "updated_at": seconds(p.updated),
		"head": head, "base": base,
		"merge_commit_sha": strings.Repeat("f", 40), // A trial merge.
	}
	if p.state == "merged" {
		shown["state"], shown["merged_at"], shown["merge_commit_sha"] = "closed", seconds(p.updated), p.mergeCommit
	}
	return shown
}

func (*github) showNote(n *note) object {
	return object{
		"id": n.ID, "body": n.Body, "user": object{"login": n.Author}, "created_at": seconds(n.created),
		"updated_at": seconds(n.updated),
	}
}

func (g *github) writeNote(c call) (int, any) {
	body := c.fields["body"]
	if body == "" || utf8.RuneCountInString(body) > 65536 {
		return refusal(http.StatusUnprocessableEntity, "Body is empty or too long (maximum is 65536 characters)")
	}
	if c.note == nil {
		return http.StatusCreated, g.showNote(g.addNote(c.pull, g.login(), body, false))
	}
	g.editNote(c.note, body)
	return http.StatusOK, g.showNote(c.note)
}

func (*github) react(c call) (int, any) {
	content := c.fields["content"]
	if !slices.Contains(strings.Fields("+1 -1 laugh confused heart hooray rocket eyes"), content) {
		return refusal(http.StatusUnprocessableEntity, "Validation Failed")
	}
	if slices.Contains(c.note.reactions, content) {
		return http.StatusOK, object{"content": content}
	}
	c.note.reactions = append(c.note.reactions, content)
	return http.StatusCreated, object{"content": content}
}

func (g *github) status(c call) (int, any) {
	f := c.fields
	knownState := slices.Contains([]string{"error", "failure", "pending", "success"}, f["state"])
	if !knownState || utf8.RuneCountInString(f["description"]) > 140 {
		return refusal(http.StatusUnprocessableEntity, "Validation Failed")
	}
	g.setStatus(c.PathValue("sha"), f["context"],
		Status{State: f["state"], Description: f["description"], URL: f["target_url"]})
	return http.StatusCreated, object{}
}

func (g *github) event(p *pull, n *note) object {
	e := object{"repository": object{"full_name": standInPath}}
	switch {
	case p == nil:
		e["after"] = strings.Repeat("0", 40)
	case n == nil || n.system:
		e["pull_request"] = g.showPull(p)
	default:
		e["issue"] = object{"number": p.number, "pull_request": object{}}
		e["comment"], e["action"] = g.showNote(n), "created"
		if n.updated != n.created {
			e["action"] = "edited"
		}
	}
	return e
}

func (*github) sign(h http.Header, secret string, body []byte) {
	mac := hmac.New(sha256.New, []byte(secret))
	mac.Write(body)
	h.Set("X-Hub-Signature-256", fmt.Sprintf("sha256=%x", mac.Sum(nil)))
}
