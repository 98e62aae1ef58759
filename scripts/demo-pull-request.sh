#!/bin/sh
# Shows the pull request workflow on a real Gitea: plan, refusal, approval, apply and merge.
# It needs gitopsctl, gitopsctl-lab, gitea, git and curl on PATH, and cleans up after itself.
set -eu

dir=$(mktemp -d)
lab= controller=
cleanup() {
	for pid in $controller $lab; do
		kill "$pid" 2>/dev/null && wait "$pid" || true
	done
	rm -rf "$dir"
}
trap cleanup EXIT
trap 'exit 130' INT TERM

say() { printf '\n== %s\n' "$*"; }

# await COMMAND... repeats a command until it succeeds, for three minutes at most.
await() {
	tries=360
	until "$@" >/dev/null 2>&1; do
		if [ $((tries -= 1)) -eq 0 ] || ! kill -0 "$lab" 2>/dev/null; then
			echo "gave up waiting for: $*" >&2
			tail -n 30 "$dir"/*.log >&2
			exit 1
		fi
		sleep 0.5
	done
}

# api TOKEN PATH [JSON] reads from the repository's API, or posts to it.
api() {
	curl --fail --silent --noproxy '*' --header "Authorization: token $1" --header 'Content-Type: application/json' \
		${3:+--data "$3"} "$GITEA_URL/api/v1/repos/$GITEA_REPOSITORY/$2"
}

# comment TEXT prints the comment that holds TEXT, and fails if there is none.
comment() {
	body=$(api "$GITEA_TOKEN_OPERATOR" issues/1/comments | grep -oE '"body":"([^"\\]|\\.)*"' | grep -F -- "$1") || return 1
	printf '%b\n' "$(printf '%s\n' "$body" | sed -e 's/^"body":"//' -e 's/\\n\\n\\u003c!-- gitopsctl.*//' \
		-e 's/\\"/"/g' -e 's/\\u003c/</g' -e 's/\\u003e/>/g')" | sed 's/^/  | /'
}

show() {
	await comment "$1"
	comment "$1"
}

say "Starting six simulated Talos nodes, Gitea and the controller"
gitopsctl-lab up --dir "$dir/lab" --forge gitea >"$dir/lab.log" 2>&1 &
lab=$!
await test -e "$dir/lab/ready"
# shellcheck disable=SC1091
. "$dir/lab/env"
gitopsctl serve --config "$dir/lab/serve.yaml" >"$dir/controller.log" 2>&1 &
controller=$!

say "The operator opens a pull request that raises the workers' pod limit"
cd "$dir/lab/repo"
git switch --quiet --create more-pods
printf '\nworkers:\n  kubelet:\n    extraArgs:\n      max-pods: 250\n' >>clusters/lab/cluster.yaml
git commit --quiet --all --message 'Allow 250 pods on each worker'
git push --quiet origin more-pods 2>"$dir/push.log"
await api "$GITEA_TOKEN_OPERATOR" pulls '{"head": "more-pods", "base": "main", "title": "Allow 250 pods on each worker"}'
show 'Plan ID'

say "A stranger comments: gitopsctl apply"
api "$GITEA_TOKEN_STRANGER" issues/1/comments '{"body": "gitopsctl apply"}' >/dev/null
show 'Refused'

say "The reviewer approves, and the operator comments: gitopsctl apply"
api "$GITEA_TOKEN_REVIEWER" pulls/1/reviews '{"event": "APPROVED"}' >/dev/null
api "$GITEA_TOKEN_OPERATOR" issues/1/comments '{"body": "gitopsctl apply"}' >/dev/null
show '**applied**'

say "The operator merges. The cluster already has the change, and follows main again"
await api "$GITEA_TOKEN_OPERATOR" pulls/1/merge '{"Do": "merge"}'
show 'Merged into'
