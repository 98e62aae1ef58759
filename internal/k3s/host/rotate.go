package host

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/http"
	"slices"
	"time"

	"golang.org/x/crypto/ssh"
)

// Rotator is what a rotation asks of a host.
type Rotator interface {
	// Ask sends one request to the machine's own K3s server, on a new connection, and returns the answer's status.
	Ask(ctx context.Context, request Request) (status int, err error)
	// StoreAuthorities runs "k3s certificate rotate-ca", and leaves none of its files on the machine.
	StoreAuthorities(ctx context.Context, request Authorities) error
	// ReplaceLeaves stops the unit, runs "k3s certificate rotate", deletes the copy that this makes of the keys, and
	// starts the unit without waiting. It goes on if the connection breaks.
	ReplaceLeaves(ctx context.Context, unit, binary, dataDir string) error
}

// Request is for a server's supervisor, which K3s's own commands and new nodes talk to.
type Request struct {
	Port string
	// CA is what the server's certificate must chain to, as PEM.
	CA                           []byte
	Method, Path, User, Password string
	Body                         []byte
}

// Authorities are files for the datastore.
type Authorities struct {
	Binary, DataDir string
	// Server is the server's own URL.
	Server string
	// Files are named by their place in the data folder's server/tls. One that is left out stays as it is.
	Files Files
	// Force skips K3s's checks.
	Force bool
}

const askTimeout = 30 * time.Second

// Ask implements Host. "k3s token rotate" takes the new token only on its command line, so its request is sent from
// here.
func (s *Shell) Ask(ctx context.Context, request Request) (int, error) {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(request.CA)
	transport := &http.Transport{
		DialContext: func(context.Context, string, string) (net.Conn, error) { return s.dialOwn(ctx, request.Port) },
		// Every server's certificate has this name.
		TLSClientConfig:   &tls.Config{RootCAs: roots, ServerName: "kubernetes", MinVersion: tls.VersionTLS12},
		DisableKeepAlives: true,
	}
	url := "https://" + net.JoinHostPort("127.0.0.1", request.Port) + request.Path
	sent, err := http.NewRequestWithContext(ctx, request.Method, url, bytes.NewReader(request.Body))
	if err != nil {
		return 0, err
	}
	sent.SetBasicAuth(request.User, request.Password)
	response, err := transport.RoundTrip(sent)
	if err != nil {
		return 0, err
	}
	return response.StatusCode, response.Body.Close()
}

// dialOwn reaches a port of the machine through SSH or, if its sshd forwards nothing, as its API server is reached.
func (s *Shell) dialOwn(ctx context.Context, port string) (net.Conn, error) {
	client, err := s.link.connect(ctx)
	if err != nil {
		return nil, err
	}
	conn, err := client.DialContext(ctx, "tcp", net.JoinHostPort("127.0.0.1", port))
	if refusal, refused := errors.AsType[*ssh.OpenChannelError](err); !refused || refusal.Reason != ssh.Prohibited {
		return conn, err
	}
	name, _, _ := net.SplitHostPort(s.link.address)
	return s.link.dialTCP(ctx, "tcp", net.JoinHostPort(name, port))
}

// authoritiesScript takes two lines for each file, and then "end" without a line break.
const authoritiesScript = refusing + `IFS= read -r binary
IFS= read -r data
IFS= read -r server
IFS= read -r force
stage="${PWD%/}$data/server/gitopsctl-rotate-ca"
discard() { rm -rf "$stage"; }
trap discard EXIT
trap exit HUP PIPE TERM
discard
umask 077
mkdir -p "$stage/tls/etcd"
while IFS= read -r name && IFS= read -r content; do
	echo "$content" | base64 -d >"$stage/tls/$name"
done
[ "$name" = end ]
".$binary" certificate rotate-ca "--data-dir=${PWD%/}$data" "--server=$server" "--path=$stage" "--force=$force" >&2 ||
	refused "certificate rotate-ca"
`

// StoreAuthorities implements Host.
func (s *Shell) StoreAuthorities(ctx context.Context, request Authorities) error {
	lines := []string{request.Binary, request.DataDir, request.Server, fmt.Sprint(request.Force)}
	for _, name := range slices.Sorted(maps.Keys(request.Files)) {
		lines = append(lines, name, base64.StdEncoding.EncodeToString(request.Files[name]))
	}
	return s.run(ctx, authoritiesScript, lines, bytes.NewReader([]byte("end")), nil)
}

// leavesScript spares the copies that were there before. K3s is started again whatever has failed.
const leavesScript = refusing + `IFS= read -r unit
IFS= read -r binary
IFS= read -r data
trap "" HUP PIPE
before=$(for copy in ".$data"/*/tls-*; do echo "<$copy>"; done)
systemctl stop "$unit"
status=0
said=$(".$binary" certificate rotate "--data-dir=${PWD%/}$data" 2>&1) || status=$?
for copy in ".$data"/server/tls-* ".$data"/agent/tls-*; do
	case $before in *"<$copy>"*) ;; *) rm -rf "$copy" || status=$? ;; esac
done
systemctl restart --no-block "$unit"
if [ "$status" != 0 ]; then echo "$said" >&2; refused "certificate rotate" "$status"; fi
`

// ReplaceLeaves implements Host.
func (s *Shell) ReplaceLeaves(ctx context.Context, unit, binary, dataDir string) error {
	return s.run(ctx, leavesScript, []string{unit, binary, dataDir}, nil, nil)
}
