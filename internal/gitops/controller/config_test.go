package controller

import (
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

func configFile(t *testing.T, content string) string {
	path := filepath.Join(t.TempDir(), "config.yaml")
	check(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

func TestAConfigAsAnEditorSavesIt(t *testing.T) {
	config, err := ReadConfig(configFile(t,
		"\ufeff---\r\n# The fleet\r\nversion: 1\r\nrepo: x\r\nbranch: 1.10\r\ninterval: 1s # often\r\n---\r\n"))
	check(t, err)
	config.DataDir = "unused"
	check(t, config.complete())
	if config.Branch != "1.10" || config.Interval != time.Second || config.DriftInterval != 5*time.Second {
		t.Errorf("got %+v", config)
	}
	_, err = ReadConfig("../../../deploy/kubernetes/config.yaml")
	check(t, err)
}

func TestABadConfigIsRefusedByName(t *testing.T) {
	t.Parallel()
	repo := newWorld(t).dir
	const v1 = "version: 1\n"
	for content, want := range map[string]string{
		"":                                             `needs "version: 1"`,
		"version: 2\nlater: true":                      "needs a later release",
		v1 + "git:\n  tokenfile: x\nbrunch:":           "config.yaml:3: unknown key \"tokenfile\"",
		v1 + "git:\n  username: a\n caFile: b\n":       "config.yaml:4: invalid YAML",
		v1 + "git: {token: marker}":                    "use tokenFile or tokenEnv",
		v1 + "git: marker":                             "config.yaml:2: expected a mapping",
		v1 + "git: {tokenEnv: marker}":                 "git.tokenEnv: the variable",
		v1 + "git: {signersFiles: []}":                 "no public key",
		v1 + "interval: 30":                            "config.yaml:2: expected a duration with a unit",
		v1 + "interval: -1s":                           "must be positive",
		v1 + "branch: a\nbranch: b":                    "config.yaml:3: ",
		v1 + "branch: a b":                             "not a valid branch",
		v1 + "log:\n\tlevel: x":                        "config.yaml:3: ",
		v1 + "---\n" + v1:                              "more than one YAML document",
		v1 + "log: {level: loud}":                      "log.level",
		v1 + "selector: '=='":                          "selector: ",
		v1 + "folder: ../other":                        "not within the repository",
		v1 + "listen: 8080":                            "HOST:PORT",
		v1 + "statusPage: {listen: ':1'}":              "not a loopback address",
		v1 + "webhook: {forge: github}":                "needs secretFile or secretEnv",
		v1 + "webhook: {secretEnv: PATH}":              "webhook.forge",
		v1 + "notifications: [{url: marker}]":          "http or https URL",
		v1 + "leaderElection:":                         "config.yaml:2: leaderElection is empty",
		v1 + "git:\n  signersFiles:":                   "config.yaml:3: signersFiles is empty",
		v1 + "leaderElection: {leaseDuration: 1500ms}": "whole seconds",
		strings.Repeat("#", maxConfigSize+1):           "larger than 1 MiB",
	} {
		err := func() error {
			config, err := ReadConfig(configFile(t, content))
			if err != nil {
				return err
			}
			config.Repo, config.DataDir = repo, t.TempDir()
			log, err := config.Logger(io.Discard)
			if err != nil {
				return err
			}
			_, err = New(config, log)
			return err
		}()
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "marker") {
			t.Errorf("%.60q: got %v, want %q and no secret", content, err, want)
		}
	}
}
