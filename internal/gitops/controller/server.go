package controller

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"time"

	"golang.org/x/net/netutil"
)

// The bounds on one client, and on all of them.
const (
	headerTimeout  = 5 * time.Second
	requestTimeout = 15 * time.Second
	replyTimeout   = 30 * time.Second
	maxHeaderBytes = 32 << 10
	maxConnections = 1024
)

// server is one listening address.
type server struct {
	// serves says in the log what the address is for.
	serves string
	http   *http.Server
}

func newServer(address, serves string, handler http.Handler) *server {
	return &server{serves: serves, http: &http.Server{
		Addr: address, Handler: handler, MaxHeaderBytes: maxHeaderBytes,
		ReadHeaderTimeout: headerTimeout, ReadTimeout: requestTimeout,
		WriteTimeout: replyTimeout, IdleTimeout: replyTimeout,
	}}
}

func (s *server) start(log *slog.Logger) error {
	listener, err := net.Listen("tcp", s.http.Addr)
	if err != nil {
		return fmt.Errorf("%w\n  hint: choose another address with --listen", err)
	}
	s.http.ErrorLog = slog.NewLogLogger(log.Handler(), slog.LevelWarn)
	log.Info("listening", "url", "http://"+listener.Addr().String(), "serves", s.serves)
	go func() { _ = s.http.Serve(netutil.LimitListener(listener, maxConnections)) }()
	return nil
}

func (s *server) stop() {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	if s.http.Shutdown(ctx) != nil {
		_ = s.http.Close()
	}
}
