package k3shost

import (
	"bufio"
	"context"
	"crypto/tls"
	"crypto/x509/pkix"
	"encoding/json"
	"errors"
	"io"
	"net"
	"net/http"
	"strconv"

	"golang.org/x/crypto/ssh"

	"github.com/gitopsctl/gitopsctl/internal/k3s/host"
	"github.com/gitopsctl/gitopsctl/internal/lab/sim"
)

// supervisorAt returns the authority of the server that listens on a port of the host, if one does.
func (h *Host) supervisorAt(port string) (issuer sim.KeyPair, listens bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.state != "active" || !h.process.server || h.process.supervisorPort() != port {
		return sim.KeyPair{}, false
	}
	return h.process.issuer, true
}

// supervise answers the requests that a token alone opens.
func (h *Host) supervise(request host.Request) (status int) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.state != "active" {
		return http.StatusServiceUnavailable
	}
	known := h.process.users
	needs := map[string]string{"/v1-k3s/readyz": "node", "/v1-k3s/encrypt/status": "server", "/v1-k3s/token": "server"}
	var body struct{ NewToken string }
	switch {
	case request.Path == "/ping":
	case request.Password != map[string]string{"node": known.node, "server": known.server}[request.User]:
		return http.StatusUnauthorized
	case needs[request.Path] != request.User:
		return http.StatusForbidden
	case request.Path != "/v1-k3s/token":
	case request.Method != http.MethodPut:
		return http.StatusMethodNotAllowed
	case json.Unmarshal(request.Body, &body) != nil || body.NewToken == "":
		return http.StatusBadRequest
	case !h.ready() || h.rotateToken(body.NewToken) != nil:
		return http.StatusInternalServerError
	}
	return http.StatusOK
}

// Takes reports whether the running server lets a token in, as a server's or as an agent's.
func (h *Host) Takes(token string) bool {
	return h.supervise(host.Request{Path: "/v1-k3s/readyz", User: "node", Password: token}) == http.StatusOK ||
		h.supervise(host.Request{Path: "/v1-k3s/encrypt/status", User: "server", Password: token}) == http.StatusOK
}

// Ask implements host.Host.
func (d Direct) Ask(ctx context.Context, request host.Request) (status int, err error) {
	err = d.call(ctx, request.Method != http.MethodGet, func() error {
		issuer, listens := d.Host.supervisorAt(request.Port)
		switch {
		case !listens:
			return errors.New("connection refused")
		case !trusts(request.CA, issuer.Cert):
			return sim.ErrUntrusted
		}
		status = d.Host.supervise(request)
		return nil
	})
	return status, err
}

// forward answers for the host's own loopback, which is not the lab's.
func (d *door) forward(request ssh.NewChannel) {
	var to forwarding
	if ssh.Unmarshal(request.ExtraData(), &to) != nil || to.Host != "127.0.0.1" {
		forward(request)
		return
	}
	issuer, listens := d.host.supervisorAt(strconv.Itoa(int(to.Port)))
	if !listens {
		_ = request.Reject(ssh.ConnectionFailed, "connection refused")
		return
	}
	channel, requests, err := request.Accept()
	if err != nil {
		return
	}
	defer channel.Close()
	go ssh.DiscardRequests(requests)
	near, far := net.Pipe()
	defer near.Close()
	go func() {
		defer near.Close()
		_, _ = io.Copy(near, channel)
	}()
	go d.host.answerOver(far, issuer)
	_, _ = io.Copy(channel, near)
}

// answerOver serves one request.
func (h *Host) answerOver(conn net.Conn, issuer sim.KeyPair) {
	secured := tls.Server(conn, &tls.Config{
		MinVersion: tls.VersionTLS12,
		GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) {
			pair, err := issuer.Issue(pkix.Name{CommonName: "k3s"}, "kubernetes", "127.0.0.1")
			if err != nil {
				return nil, err
			}
			return pair.TLS()
		},
	})
	defer secured.Close()
	sent, err := http.ReadRequest(bufio.NewReader(secured))
	if err != nil {
		return
	}
	request := host.Request{Method: sent.Method, Path: sent.URL.Path}
	request.User, request.Password, _ = sent.BasicAuth()
	request.Body, _ = io.ReadAll(sent.Body)
	_ = (&http.Response{StatusCode: h.supervise(request), ProtoMajor: 1, ProtoMinor: 1}).Write(secured)
}
