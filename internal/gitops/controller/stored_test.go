package controller

import (
	"reflect"
	"testing"
	"time"

	"github.com/gitopsctl/gitopsctl/internal/gitops/pullrequest"
)

// Between them, the files have every section that the first release read.
func TestStoredConfigs(t *testing.T) {
	const repo, etc = "https://git.example.test/platform/fleet.git", "/etc/gitopsctl/"
	for name, want := range map[string]Config{
		"config.yaml": {
			Version: 1, Repo: repo, Branch: "production", Folder: "fleet", Selector: "env=prod",
			Interval: 10 * time.Second, DriftInterval: 2 * time.Minute,
			DataDir: "/var/lib/gitopsctl", Listen: "127.0.0.1:8081", PublicURL: "https://fleet.example.test",
			Log: logConfig{Format: "json", Level: "debug"},
			Git: gitConfig{
				Username: "deploy", TokenFile: etc + "git-token", CAFile: etc + "ca.pem", MaxSizeMiB: 128,
				SSHKeyFile: etc + "id_ed25519", KnownHostsFile: etc + "known_hosts",
				SignersFiles: []string{etc + "signers"},
			},
			StatusPage: pageConfig{Listen: "127.0.0.1:8082", TokenEnv: "PAGE_TOKEN"},
			Notifications: []notificationConfig{
				{URL: "https://chat.example.test/hook"}, {URLFile: etc + "hook"}, {URLEnv: "HOOK_URL"},
			},
			LeaderElection: &electionConfig{
				Name: "fleet", Namespace: "gitops", Kubeconfig: etc + "kubeconfig", LeaseDuration: 20 * time.Second,
			},
			PullRequests: &pullrequest.Config{
				Forge: "github", URL: "https://git.example.test", Repository: "platform/fleet",
				App:              &pullrequest.App{ID: 12, InstallationID: 34, PrivateKeyFile: etc + "app.pem"},
				WebhookSecretEnv: "WEBHOOK_SECRET", StatusPrefix: "fleet",
				Policy: &pullrequest.Policy{Apply: []string{"operator"}, Approvals: new(0)},
			},
		},
		"config-with-webhook.yaml": {
			Version: 1, Repo: repo, Git: gitConfig{TokenEnv: "GIT_TOKEN"}, StatusPage: pageConfig{Public: true},
			Webhook: &webhookConfig{Forge: "gitea", SecretFile: etc + "webhook-secret"},
		},
	} {
		if got, err := ReadConfig("testdata/v1/" + name); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%s: got %+v, %v", name, got, err)
		}
	}
}
