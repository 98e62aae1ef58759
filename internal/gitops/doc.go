// Package gitops is the subject of when a plan runs. It holds no code.
//
//   - runner carries out each apply, as internal/plan/policy allows, and leaves its record.
//   - controller (serve) and pullrequest (ci, and comment commands under either) are its front ends.
//   - status is what they know as plain data, history keeps the records, and web shows both.
//   - forge talks to Gitea, Forgejo, GitHub and GitLab, and credential reads the secrets for that.
//
// Its packages reach a cluster only through the runner.
package gitops
