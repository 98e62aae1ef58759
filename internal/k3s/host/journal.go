package host

import (
	"bufio"
	"context"
	"io"
	"strconv"
)

// journalScript follows for as long as its input is open. Without a terminal, sshd signals nothing when a client goes,
// and a journalctl that has nothing to write would never notice.
const journalScript = `IFS= read -r unit
IFS= read -r lines
IFS= read -r follow
set -- --no-pager --quiet --all --output=cat "--unit=$unit" "--lines=$lines"
if [ "$follow" = true ]; then
	exec 3<&0
	{ read -r rest <&3 || true; kill $$; } >/dev/null 2>&1 &
	set -- "$@" --follow
fi
exec journalctl "$@"
`

// Journal implements Host.
func (s *Shell) Journal(ctx context.Context, unit string, tail int, follow bool, to io.Writer) error {
	lines := "all"
	if tail >= 0 {
		lines = strconv.Itoa(min(tail, 1<<30))
	}
	var body io.Reader
	if follow {
		open, end := io.Pipe()
		defer end.Close()
		body = open
	}
	parameters := []string{unit, lines, strconv.FormatBool(follow)}
	return s.run(ctx, journalScript, parameters, body, func(output *bufio.Reader) error {
		_, err := io.Copy(to, output)
		return err
	})
}
