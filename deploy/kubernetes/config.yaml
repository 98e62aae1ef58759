version: 1
repo: https://git.example.com/ops/fleet.git
# Probes, metrics and webhooks. The status page stays on loopback, for kubectl port-forward.
listen: ":8080"
statusPage:
  listen: 127.0.0.1:8081
log:
  format: json
git:
  tokenFile: /etc/gitopsctl/secrets/git-token
leaderElection:
  name: gitopsctl-controller
