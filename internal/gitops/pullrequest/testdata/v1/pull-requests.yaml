apiVersion: gitopsctl/v1
kind: PullRequestPolicy

plan: ["renovate[bot]"]
apply: [operator, team:platform/operators]
approvers: ["@reviewer"]
approvals: 2
downloadHosts: [github.com, "*.example.test"]
addresses: [192.0.2.0/24, jump.example.test]
