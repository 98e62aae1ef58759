version: 1
repo: https://git.example.test/platform/fleet.git
branch: production
folder: fleet
interval: 10s
driftInterval: 2m
selector: env=prod
dataDir: /var/lib/gitopsctl
listen: 127.0.0.1:8081
publicURL: https://fleet.example.test
log: {format: json, level: debug}
git:
  username: deploy
  tokenFile: /etc/gitopsctl/git-token
  caFile: /etc/gitopsctl/ca.pem
  sshKeyFile: /etc/gitopsctl/id_ed25519
  knownHostsFile: /etc/gitopsctl/known_hosts
  signersFiles: [/etc/gitopsctl/signers]
  maxSizeMiB: 128
statusPage: {listen: "127.0.0.1:8082", tokenEnv: PAGE_TOKEN}
notifications:
  - url: https://chat.example.test/hook
  - urlFile: /etc/gitopsctl/hook
  - urlEnv: HOOK_URL
leaderElection: {name: fleet, namespace: gitops, kubeconfig: /etc/gitopsctl/kubeconfig, leaseDuration: 20s}
pullRequests:
  forge: github
  url: https://git.example.test
  repository: platform/fleet
  app: {id: 12, installationID: 34, privateKeyFile: /etc/gitopsctl/app.pem}
  webhookSecretEnv: WEBHOOK_SECRET
  statusPrefix: fleet
  policy: {apply: [operator], approvals: 0}
