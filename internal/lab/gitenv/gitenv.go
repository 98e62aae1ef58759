// Package gitenv is the environment in which the lab and the tests run git.
package gitenv

import "os"

// Isolated has none of the user's keys, proxies or git settings, and then the given NAME=value pairs.
//
// It turns git's housekeeping off, which detaches and goes on writing in a repository while that is being removed.
// A push to a local path does not hand these settings on, so such a repository needs receive.autoGC off itself.
func Isolated(more ...string) []string {
	return append([]string{
		"PATH=" + os.Getenv("PATH"), "GIT_CONFIG_NOSYSTEM=1", "GIT_TERMINAL_PROMPT=0",
		"GIT_CONFIG_COUNT=1", "GIT_CONFIG_KEY_0=maintenance.auto", "GIT_CONFIG_VALUE_0=false",
	}, more...)
}

// Tester is Isolated, with an author for the commits that a test makes.
func Tester(more ...string) []string {
	return append(Isolated(
		"GIT_AUTHOR_NAME=test", "GIT_AUTHOR_EMAIL=test@example.test",
		"GIT_COMMITTER_NAME=test", "GIT_COMMITTER_EMAIL=test@example.test",
	), more...)
}
