package sim

import (
	"crypto/tls"
	"crypto/x509"
	"io"
	"net"
)

// door is an API address as one machine serves it: when the VIP moves or the trust changes, its connections drop.
type door struct {
	node, address string
	trust         *serverTrust
}

// open listens at a door. With the trust that the real server has too, the door only passes bytes on.
func (c *Cluster) open(d door) (*Listener, error) {
	join := func(client net.Conn) (_, server net.Conn, err error) {
		server, err = net.Dial("tcp", c.Backend)
		return client, server, err
	}
	if d.trust != nil && !d.trust.equal(Trust{Issuer: c.CA, ClientCAs: c.CA.Cert}) {
		host, _, _ := net.SplitHostPort(d.address)
		pair, err := d.trust.issue(host, "kubernetes", "localhost", "127.0.0.1")
		if err != nil {
			return nil, err
		}
		own, err := pair.TLS()
		if err != nil {
			return nil, err
		}
		config := &tls.Config{
			Certificates: []tls.Certificate{*own}, NextProtos: []string{"h2", "http/1.1"},
			ClientAuth: tls.RequestClientCert, ClientCAs: KeyPair{Cert: d.trust.ClientCAs}.Pool(),
		}
		join = func(client net.Conn) (_, server net.Conn, err error) {
			secured := tls.Server(client, config)
			if err = secured.Handshake(); err == nil {
				server, err = c.dialFor(secured.ConnectionState(), d.trust)
			}
			return secured, server, err
		}
	}
	listener, err := Listen(d.address)
	if err == nil {
		go forward(listener, join)
	}
	return listener, err
}

// dialFor connects to the real server in a client's name. A client that the door does not trust gets a certificate
// which the real server does not trust either, so that the answer is that server's own.
func (c *Cluster) dialFor(client tls.ConnectionState, trust *serverTrust) (net.Conn, error) {
	config := &tls.Config{RootCAs: c.CA.Pool(), ServerName: "kubernetes"}
	if client.NegotiatedProtocol != "" {
		config.NextProtos = []string{client.NegotiatedProtocol}
	}
	if len(client.PeerCertificates) > 0 {
		shown, issuer := &tls.Certificate{}, c.CA
		for _, certificate := range client.PeerCertificates {
			shown.Certificate = append(shown.Certificate, certificate.Raw)
		}
		var err error
		if !trust.verify(trust.ClientCAs, ChainOf(shown), x509.ExtKeyUsageClientAuth) {
			if issuer, err = NewCA("stranger"); err != nil {
				return nil, err
			}
		}
		pair, err := issuer.Issue(client.PeerCertificates[0].Subject)
		if err != nil {
			return nil, err
		}
		config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return pair.TLS() }
	}
	return tls.Dial("tcp", c.Backend, config)
}

// forward copies between the two ends that join gives for each connection, until the listener closes.
func forward(listener *Listener, join func(net.Conn) (client, server net.Conn, _ error)) {
	for {
		accepted, err := listener.Accept()
		if err != nil {
			return
		}
		go func() {
			defer accepted.Close()
			client, server, err := join(accepted)
			if err != nil {
				return
			}
			go func() {
				defer server.Close()
				_, _ = io.Copy(server, client)
			}()
			_, _ = io.Copy(client, server)
		}()
	}
}
