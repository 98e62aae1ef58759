package pullrequest

import (
	"context"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"filippo.io/age"

	"github.com/gitopsctl/gitopsctl/internal/lab/gitenv"
	"github.com/gitopsctl/gitopsctl/internal/lab/hosting"
	"github.com/gitopsctl/gitopsctl/internal/sops"
)

const (
	operator = hosting.Operator
	reviewer = hosting.Reviewer
	stranger = hosting.Stranger
	// secretMarker is in every cluster's token.
	secretMarker = "marker-5f0c1d9e7b"

	testPolicy = "apiVersion: gitopsctl/v1\nkind: PullRequestPolicy\napply: [team:" + hosting.Team + "]\n"
	testSpec   = `apiVersion: gitopsctl/v1
kind: Cluster
%s
k3s: {version: v1.34.3+k3s1, secrets: secrets.sops.yaml}
defaults:
  ssh: {user: root, hostKey: ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAABAgMEBQYHCAkKCwwNDg8QERITFBUWFxgZGhscHR4f}
  labels: {zone: "${{ vars.zone }}"}
nodes:
  - {name: server, address: 127.0.%[2]d.1, role: controlplane}
  - {name: agent, address: 127.0.%[2]d.2, role: worker}
`
)

var (
	identity, _ = age.GenerateX25519Identity()
	gitea       *hosting.Gitea
	startGitea  = sync.OnceValue(func() (err error) {
		gitea, err = hosting.StartGitea(context.Background())
		return err
	})
	repositories atomic.Int32
)

func TestMain(m *testing.M) {
	_ = os.Setenv("SOPS_AGE_KEY", identity.String())
	m.Run()
	if gitea != nil {
		gitea.Stop()
	}
}

func must[T any](value T, err error) func(testing.TB) T {
	return func(t testing.TB) T {
		t.Helper()
		check(t, err)
		return value
	}
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// world is a forge with a fleet repository, a person's clone of it, and the clusters.
// Clusters "a" and "b" take their zone from shared.yaml, and "c" from its own zone.yaml.
type world struct {
	hosting.Repository
	t      *testing.T
	clone  string
	config Config
	fleet  *fakeFleet
}

func newForge(t *testing.T, kind string) (hosting.Repository, *App) {
	var standIn *hosting.StandIn
	var app *App
	switch kind {
	case "gitea":
		check(t, startGitea())
		return must(gitea.NewRepository(fmt.Sprint("fleet", repositories.Add(1))))(t), nil
	case "github":
		standIn = must(hosting.StartGitHub(t.TempDir(), nil))(t)
	case "github-app":
		key := must(rsa.GenerateKey(rand.Reader, 2048))(t)
		app = &App{ID: hosting.AppID, InstallationID: hosting.InstallationID,
			PrivateKeyFile: tempFile(t,
				string(pem.EncodeToMemory(&pem.Block{
					Type: "RSA PRIVATE KEY", Bytes: x509.MarshalPKCS1PrivateKey(key),
				})))}
		standIn = must(hosting.StartGitHub(t.TempDir(), &key.PublicKey))(t)
	case "gitlab":
		standIn = must(hosting.StartGitLab(t.TempDir()))(t)
		standIn.LetBotMerge(true)
	}
	t.Cleanup(standIn.Stop)
	return standIn, app
}

func tempFile(t *testing.T, content string) string {
	path := filepath.Join(t.TempDir(), "file")
	check(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

// newClone makes the fleet's first commit, on no forge.
func newClone(t *testing.T) *world {
	w := &world{t: t, clone: t.TempDir(), fleet: &fakeFleet{states: map[string]*fakeState{}}}
	w.git("init", "--initial-branch=main")
	files := map[string]string{
		policyFile: testPolicy, "shared.yaml": zone("start"), "clusters/c/zone.yaml": zone("start"),
	}
	for i, name := range []string{"a", "b", "c"} {
		files["clusters/"+name+"/cluster.yaml"] = spec(name, i+1)
		files["clusters/"+name+"/secrets.sops.yaml"] = encrypted(t, "token: "+secretMarker+name)
	}
	w.commit("main", files)
	return w
}

func newWorld(t *testing.T, kind string) *world {
	w := newClone(t)
	w.Repository, w.config.App = newForge(t, kind)
	access := w.Access()
	w.config.Forge, w.config.URL, w.config.Repository = access.Kind, access.URL, access.Repository
	if w.config.App == nil {
		w.config.TokenFile = tempFile(t, access.Token+"\n")
	}
	check(t, w.Push(w.clone, "main"))
	return w
}

func spec(name string, network int) string {
	extends := "extends: [../../shared.yaml]"
	if name == "c" {
		extends = "extends: [zone.yaml]"
	}
	return fmt.Sprintf(testSpec, extends, network)
}

func zone(value string) string { return fmt.Sprintf("vars: {zone: %q}\n", value) }

func encrypted(t *testing.T, plain string) string {
	return string(must(sops.Encrypt([]byte(plain+"\n"), []string{identity.Recipient().String()}))(t))
}

func (w *world) git(args ...string) string {
	w.t.Helper()
	command := exec.Command("git", args...)
	command.Dir, command.Env = w.clone, gitenv.Tester()
	output, err := command.CombinedOutput()
	if err != nil {
		w.t.Fatalf("git %v: %v: %s", args, err, output)
	}
	return strings.TrimSpace(string(output))
}

// commit writes files on a branch of the clone, which starts at its main. An empty file is removed.
func (w *world) commit(branch string, files map[string]string) string {
	w.t.Helper()
	if w.git("branch", "--list", branch) != "" {
		w.git("switch", branch)
	} else if branch != "main" {
		w.git("switch", "--create", branch, "main")
	}
	for name, content := range files {
		path := filepath.Join(w.clone, name)
		check(w.t, os.MkdirAll(filepath.Dir(path), 0o700))
		_ = os.Remove(path)
		if target, isLink := strings.CutPrefix(content, "-> "); isLink {
			check(w.t, os.Symlink(target, path))
		} else if content != "" {
			check(w.t, os.WriteFile(path, []byte(content), 0o600))
		}
	}
	w.git("add", "--all")
	w.git("commit", "--allow-empty", "--message", "Change "+branch)
	return w.git("rev-parse", "HEAD")
}

// push commits one file, and pushes its branch.
func (w *world) push(branch, file, content string) string {
	w.t.Helper()
	commit := w.commit(branch, map[string]string{file: content})
	check(w.t, w.Push(w.clone, branch))
	return commit
}

// propose opens the operator's pull request for one file.
func (w *world) propose(branch, file, content string) (number int, head string) {
	w.t.Helper()
	head = w.push(branch, file, content)
	return must(w.Open(operator, branch, "Change "+file))(w.t), head
}

// eventually waits until a look at something returns no complaint.
func (w *world) eventually(look func() string) {
	w.t.Helper()
	for deadline := time.Now().Add(90 * time.Second); ; time.Sleep(100 * time.Millisecond) {
		complaint := look()
		if complaint == "" {
			return
		}
		if time.Now().After(deadline) {
			w.t.Fatal(complaint)
		}
	}
}

// said returns the bot's comments on a subject, or on all for "".
func (w *world) said(number int, subject string) (comments []hosting.Comment) {
	w.t.Helper()
	for _, c := range must(w.Comments(number))(w.t) {
		if strings.HasPrefix(c.Author, hosting.Bot) && strings.Contains(c.Body, "<!-- gitopsctl "+subject) {
			if strings.Contains(c.Body, secretMarker) {
				w.t.Fatalf("a secret is in this comment:\n%s", c.Body)
			}
			comments = append(comments, c)
		}
	}
	return comments
}

// await returns the bot's only comment on a subject, once it has all the texts.
func (w *world) await(number int, subject string, texts ...string) (comment hosting.Comment) {
	w.t.Helper()
	w.eventually(func() string {
		comments := w.said(number, subject)
		if len(comments) != 1 ||
			slices.ContainsFunc(texts, func(text string) bool { return !strings.Contains(comments[0].Body, text) }) {
			return fmt.Sprintf("want one %q comment with %q on pull request %d, got %v",
				subject, texts, number, must(w.Comments(number))(w.t))
		}
		comment = comments[0]
		return ""
	})
	return comment
}

func (w *world) awaitStatus(commit, name, state string) (status hosting.Status) {
	w.t.Helper()
	w.eventually(func() string {
		if status = must(w.Statuses(commit))(w.t)["gitopsctl/"+name]; status.State != state {
			return fmt.Sprintf("want the %s status to be %s, got %+v", name, state, status)
		}
		return ""
	})
	return status
}

func (w *world) awaitCluster(name, zone, heldBy string) {
	w.t.Helper()
	w.eventually(func() string {
		if w.fleet.zone(name) != zone || w.fleet.state(name).heldBy != heldBy {
			return fmt.Sprintf("want cluster %s in zone %q and held by %q, got %q and %q",
				name, zone, heldBy, w.fleet.zone(name), w.fleet.state(name).heldBy)
		}
		return ""
	})
}

func (w *world) holder(number int) string { return fmt.Sprintf("%s#%d", w.config.Repository, number) }

// answer waits until a command has been acknowledged and concluded, and returns its reply, if any.
func (w *world) answer(number int, id int64, reaction string, texts ...string) string {
	w.t.Helper()
	w.eventually(func() string {
		got := must(w.Reactions(id))(w.t)
		if len(got) == 2 && !slices.Contains(got, reaction) {
			w.t.Fatalf("want the reaction %s, got %v and %v", reaction, got, must(w.Comments(number))(w.t))
		}
		if len(got) != 2 || !slices.Contains(got, "eyes") {
			return fmt.Sprintf("want the reactions eyes and %s, got %v", reaction, got)
		}
		return ""
	})
	if len(texts) == 0 {
		return ""
	}
	return w.await(number, fmt.Sprintf("reply %d ", id), texts...).Body
}

func (w *world) carriedOut(user string, number int, command string, texts ...string) string {
	w.t.Helper()
	return w.answer(number, must(w.Comment(user, number, command))(w.t), "rocket", texts...)
}

func (w *world) refused(user string, number int, command string, texts ...string) string {
	w.t.Helper()
	return w.answer(number, must(w.Comment(user, number, command))(w.t), "confused", texts...)
}

var offeredCommand = regexp.MustCompile("`(gitopsctl (apply|plan) [^`]*--(plan|commit) [0-9a-f]+)`")

// offered returns the command that a comment tells people to give.
func (w *world) offered(c hosting.Comment) string {
	w.t.Helper()
	match := offeredCommand.FindStringSubmatch(c.Body)
	if match == nil {
		w.t.Fatalf("no command is offered in:\n%s", c.Body)
	}
	return match[1]
}
