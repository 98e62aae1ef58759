package pullrequest

import (
	"strings"
	"testing"

	"github.com/gitopsctl/gitopsctl/internal/git"
)

func TestARevertIsToldFromTheTrees(t *testing.T) {
	t.Parallel()
	w := newClone(t)
	// Each letter is a line. The first two versions are the pull request's, and the last is the one to judge.
	cases := map[string]string{
		"abc aXc abc":             "reverted",
		"abc aXc aXcd":            "intact",
		"abc aXc aXcd abcd":       "reverted",
		"abc aXc abcd":            "reverted",
		"abc aXc aYc":             "rewritten",
		"abc abXc abYc":           "rewritten",
		"abc abcX abcXY abcY":     "reverted",
		"abc abcX abcXY":          "intact",
		"abc ac acd abcd":         "reverted",
		"abc ac aYc":              "intact",
		"abcbd aXcXd abcXd":       "rewritten",
		"abcbd aXcXd abcXd abcbd": "reverted",
	}
	commits := map[string][]string{}
	for versions := range cases {
		for version := range strings.FieldsSeq(versions) {
			content := zone("start") + "# " + strings.Join(strings.Split(version, ""), "\n# ") + "\n"
			commits[versions] = append(commits[versions], w.commit("main", map[string]string{zoneOfC: content}))
		}
	}
	s := &Service{host: Host{Repo: must(git.Open(w.clone))(t)}}
	for versions, want := range cases {
		c := commits[versions]
		e, last, got := s.editOf("c", c[0], c[1], c[1]), c[len(c)-1], "rewritten"
		if e.revertedBy(must(s.host.Repo.Commit(last))(t)) {
			got = "reverted"
		} else if e.intactAt(last) {
			got = "intact"
		}
		if got != want {
			t.Errorf("%s: got %s, want %s", versions, got, want)
		}
	}
}
