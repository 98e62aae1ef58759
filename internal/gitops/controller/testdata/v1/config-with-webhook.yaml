version: 1
repo: https://git.example.test/platform/fleet.git
git: {tokenEnv: GIT_TOKEN}
statusPage: {public: true}
webhook: {forge: gitea, secretFile: /etc/gitopsctl/webhook-secret}
