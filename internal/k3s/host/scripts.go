package host

// These scripts are all that a host ever runs. They are constants: paths and content arrive on
// standard input, so nothing from a spec is parsed by a shell or shows in a process list. They
// hold no single quote and no backslash, so any login shell passes them to sh unchanged.

// marker separates a script's output from whatever a login prints.
const marker = "gitopsctl-output"

// preamble makes every path relative to the root, which GITOPSCTL_ROOT moves for a host
// whose files live in a folder, as the lab's do.
const preamble = `set -eu
export LC_ALL=C
umask 022
cd "${GITOPSCTL_ROOT:-/}"
echo
echo ` + marker + `
`

// refusal starts the line with which a script ends after a command of K3s's has failed. The last line of a script
// becomes its error, and K3s's own are a log.
const refusal = "K3s failed at "

const refusing = `refused() { code=$?; echo >&2; echo "` + refusal + `$1" >&2; exit "${2:-$code}"; }
`

const readScript = `set --
while IFS= read -r path; do
	case $path in
	*/) for file in ".$path"* ".$path".*.y*ml; do if [ -f "$file" ]; then set -- "$@" "$file"; fi; done ;;
	*) if [ -f ".$path" ]; then set -- "$@" ".$path"; fi ;;
	esac
done
echo $#
if [ $# -gt 0 ]; then wc -c "$@" && exec cat "$@"; fi
`

const inspectScript = `IFS= read -r binary
read -r name <./proc/sys/kernel/hostname
echo "hostname=$name"
while IFS= read -r path; do
	if [ -w ".$path" ]; then echo writable; elif [ -e ".$path" ]; then echo exists; else echo missing; fi
done
uname -m
if [ -f ".$binary" ]; then ".$binary" --version 2>&1 || true; fi
`

const statusScript = `IFS= read -r unit
IFS= read -r binary
IFS= read -r kubeconfig
read -r boot <./proc/sys/kernel/random/boot_id
echo "BootID=$boot"
wanted=ActiveState,InvocationID,Job,NRestarts,ExecMainCode,ExecMainStatus,ActiveEnterTimestampMonotonic
systemctl show "--property=$wanted" "$unit"
if [ -r ./proc/uptime ] && read -r up rest <./proc/uptime; then echo "Uptime=$up"; fi
if [ -f ".$kubeconfig" ] &&
	".$binary" kubectl --kubeconfig ".$kubeconfig" --request-timeout=4s get --raw=/readyz >/dev/null 2>&1
then
	echo Ready=yes
fi
`

const activeScript = `set --
while IFS= read -r unit; do set -- "$@" "$unit"; done
for unit; do if systemctl is-active --quiet "$unit"; then echo "$unit"; fi; done
`

const clusterScript = `IFS= read -r binary
IFS= read -r kubeconfig
if [ -f ".$kubeconfig" ]; then
	".$binary" kubectl --kubeconfig ".$kubeconfig" --request-timeout=4s get --raw=/api/v1/namespaces/kube-system || true
fi
`

const putScript = `IFS= read -r path
IFS= read -r mode
IFS= read -r wanted
mkdir -p ".${path%/*}"
part=".$path.$$"
discard() { rm -f "$part"; }
trap discard EXIT
trap exit HUP PIPE TERM
umask 077
cat >"$part"
sum=$(sha256sum <"$part")
if [ "${sum%% *}" != "$wanted" ]; then echo "the upload arrived incomplete" >&2; exit 1; fi
chmod "$mode" "$part"
sync "$part"
mv -f "$part" ".$path"
`

// doScript takes three lines for each operation, and then "end" without a line break.
const doScript = `set --
while IFS= read -r word; do set -- "$@" "$word"; done
[ "$word" = end ]
trap "" HUP PIPE
move() {
	if [ "$1" -ef "$2" ]; then rm -f "$1"; else mv -f "$1" "$2"; fi
	if command -v restorecon >/dev/null; then restorecon "$2" || true; fi
	if [ "$2" = .` + BinaryInVar + ` ] && [ -e ./sys/fs/selinux/enforce ]; then label "$2" >/dev/null 2>&1 || true; fi
}
label() {
	semanage fcontext -a -t container_runtime_exec_t "${1#.}" || true
	chcon -t container_runtime_exec_t "$1" || chcon -t bin_t "$1"
}
while [ $# -gt 0 ]; do
	case $1 in
	keep) [ -e ".$3" ] || ln ".$2" ".$3" ;;
	move) move ".$2" ".$3" ;;
	move-back) if [ -e ".$2" ]; then move ".$2" ".$3"; fi ;;
	remove) if [ -e ".$2" ]; then rm -f ".$2"; fi ;;
	remove-all) rm -rf ".$2" ;;
	make-private) mkdir -p ".$2"; chmod 700 ".$2" ;;
	flush) sync ".$2" ;;
	launch) systemctl daemon-reload; systemctl start --no-block "$2" ;;
	halt) systemctl stop "$2" ;;
	reload) systemctl daemon-reload ;;
	restart) systemctl daemon-reload; systemctl enable --quiet "$2"; systemctl restart --no-block "$2" ;;
	disable) systemctl disable --quiet --now "$2" ;;
	reboot) systemctl reboot ;;
	esac
	shift 3
done
`

// etcdScript gives K3s an absolute path, since it looks for its own programs there. It keeps the host's bucket out
// of it, which K3s would take from the config.
const etcdScript = refusing + `IFS= read -r binary
IFS= read -r data
IFS= read -r dir
IFS= read -r name
IFS= read -r server
set -- --data-dir "${PWD%/}$data" --etcd-s3=false ${server:+"--etcd-server=$server"}
".$binary" etcd-snapshot save "$@" --name "$name" --etcd-snapshot-compress=false >&2 || refused "etcd-snapshot save"
for file in ".$dir/$name"-*; do
	if [ ! -f "$file" ]; then echo "K3s wrote no snapshot to $dir; its log says why" >&2; exit 1; fi
	cat "$file"
	".$binary" etcd-snapshot delete "$@" "${file##*/}" >/dev/null 2>/dev/null || rm -f "$file"
done
`

// sqliteScript copies the database and then its log. The two belong together unless a
// checkpoint changed the database meanwhile.
const sqliteScript = `IFS= read -r dir
cd ".$dir"
copy=$(mktemp -d .gitopsctl.XXXXXX)
discard() { rm -rf "$copy"; }
trap discard EXIT
trap exit HUP PIPE TERM
for attempt in 1 2 3 4 5; do
	cp state.db "$copy/db"
	if [ -f state.db-wal ]; then cp state.db-wal "$copy/wal"; else : >"$copy/wal"; fi
	if [ "$(sha256sum <state.db)" = "$(sha256sum <"$copy/db")" ]; then
		echo $(wc -c <"$copy/db") $(wc -c <"$copy/wal")
		cat "$copy/db" "$copy/wal"
		exit
	fi
done
echo "the database changed during each of $attempt copies" >&2
exit 1
`
