package kube

import (
	"crypto/tls"
	"crypto/x509"
	"io"
	"net"
	"net/http"
	"sync/atomic"
	"time"
)

func newTransport(access Access, roots *x509.CertPool, serverName string) *http.Transport {
	dial := access.Dial
	if dial == nil {
		dial = (&net.Dialer{Timeout: 3 * time.Second}).DialContext
	}
	return &http.Transport{
		DialContext: dial,
		TLSClientConfig: &tls.Config{
			RootCAs: roots, ServerName: serverName, MinVersion: tls.VersionTLS12,
			GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
				return access.Certificate()
			},
		},
		TLSHandshakeTimeout: 10 * time.Second,
		IdleConnTimeout:     time.Minute,
		ForceAttemptHTTP2:   true,
		// A rebooted server closes nothing: only a ping finds its connections dead.
		HTTP2: &http.HTTP2Config{SendPingTimeout: 5 * time.Second, PingTimeout: 5 * time.Second},
	}
}

// failover sends a request to the server that last answered, then to the others in turn.
// A write may thus arrive twice, so callers use only writes that are safe to repeat.
type failover struct {
	hosts   []string
	current atomic.Int64
	// endpoint is for the first host. own verifies the name that every API server has, since
	// a node's address may be an alias or behind NAT.
	endpoint, own *http.Transport
}

func (f *failover) RoundTrip(request *http.Request) (response *http.Response, err error) {
	first := int(f.current.Load())
	for i := range f.hosts {
		index := (first + i) % len(f.hosts)
		attempt := request.Clone(request.Context())
		attempt.URL.Host, attempt.Host = f.hosts[index], ""
		if i > 0 && request.GetBody != nil {
			if attempt.Body, err = request.GetBody(); err != nil {
				return nil, err
			}
		}
		transport := f.own
		if index == 0 {
			transport = f.endpoint
		}
		response, err = transport.RoundTrip(attempt)
		if err == nil && !gatewayError(response) {
			f.current.Store(int64(index))
			return response, nil
		}
		repeatable := request.Body == nil || request.GetBody != nil
		if i == len(f.hosts)-1 || !repeatable || request.Context().Err() != nil {
			break
		}
		if err == nil {
			_, _ = io.Copy(io.Discard, response.Body)
			_ = response.Body.Close()
		}
	}
	// A server that hung until the caller's deadline must not be asked first again.
	f.current.CompareAndSwap(int64(first), int64((first+1)%len(f.hosts)))
	return response, err
}

func gatewayError(response *http.Response) bool {
	return response.StatusCode == http.StatusBadGateway || response.StatusCode == http.StatusServiceUnavailable
}
