package talosnode

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io"
	"path"
	"slices"
	"sync"

	cosi "github.com/cosi-project/runtime/api/v1alpha1"
	"github.com/cosi-project/runtime/pkg/state"
	cosiclient "github.com/cosi-project/runtime/pkg/state/protobuf/client"
	"github.com/siderolabs/talos/pkg/machinery/api/machine"
	"github.com/siderolabs/talos/pkg/machinery/client"
	"github.com/siderolabs/talos/pkg/machinery/role"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
)

// Interceptor decides whether a call arrives, by calling send, and what its sender hears.
type Interceptor func(write bool, send func() error) error

// Dial returns a client whose calls go straight into the machine, with no socket.
// Both sides' certificates are checked as TLS would. It cannot watch.
func (n *Node) Dial(trust *tls.Config, intercept Interceptor) *client.Client {
	return (&directConn{node: n, trust: trust, intercept: intercept}).client()
}

// DialThrough is Dial for calls that name another machine, to which this one forwards them.
func (n *Node) DialThrough(target string, trust *tls.Config, intercept Interceptor) *client.Client {
	return (&directConn{node: n, targets: []string{target}, trust: trust, intercept: intercept}).client()
}

func (c *directConn) client() *client.Client {
	return &client.Client{
		MachineClient:   machine.NewMachineServiceClient(c),
		ImageClient:     machine.NewImageServiceClient(c),
		LifecycleClient: machine.NewLifecycleServiceClient(c),
		COSI:            state.WrapCore(cosiclient.NewAdapter(cosi.NewStateClient(c))),
	}
}

// Handshake returns what a TLS handshake with the machine would.
func (n *Node) Handshake(trust *tls.Config) error {
	n.mu.Lock()
	defer n.mu.Unlock()
	_, err := n.verify(trust)
	return err
}

// verify is the client's half of a handshake, which in TLS 1.3 ends before the server has judged the client.
func (n *Node) verify(trust *tls.Config) (server *tls.Config, err error) {
	if n.boot == nil || !n.boot.certified {
		return nil, errors.New("connection refused")
	}
	if server, err = n.handshake(); err != nil {
		return nil, err
	}
	chain := []*x509.Certificate{server.Certificates[0].Leaf}
	if _, known := n.boot.admitted[admission{trust, server}]; !known && !trust.InsecureSkipVerify {
		if _, err := chain[0].Verify(x509.VerifyOptions{Roots: trust.RootCAs}); err != nil {
			return nil, &tls.CertificateVerificationError{UnverifiedCertificates: chain, Err: err}
		}
	}
	if trust.VerifyConnection != nil {
		err = trust.VerifyConnection(tls.ConnectionState{PeerCertificates: chain})
	}
	return server, err
}

// open is both halves of a handshake, and returns the client's roles.
func (n *Node) open(trust *tls.Config) (role.Set, error) {
	server, err := n.verify(trust)
	if err != nil {
		return role.Set{}, err
	}
	roles, known := n.boot.admitted[admission{trust, server}]
	if known {
		return roles, nil
	}
	if roles, err = admit(trust, server); err == nil {
		if n.boot.admitted == nil {
			n.boot.admitted = map[admission]role.Set{}
		}
		n.boot.admitted[admission{trust, server}] = roles
	}
	return roles, err
}

type directConn struct {
	node      *Node
	targets   []string
	trust     *tls.Config
	intercept Interceptor
	// boot is the one that the connection is open to, guarded by the machine's lock.
	boot  *boot
	roles role.Set
}

// connect reconnects after a reboot, as gRPC does.
func (c *directConn) connect() (role.Set, error) {
	n := c.node
	n.mu.Lock()
	defer n.mu.Unlock()
	if c.boot == nil || c.boot != n.boot {
		roles, err := n.open(c.trust)
		if err != nil {
			return role.Set{}, status.Error(codes.Unavailable, "connection error: "+err.Error())
		}
		c.boot, c.roles = n.boot, roles
	}
	return c.roles, nil
}

func (c *directConn) call(ctx context.Context, fullMethod string, handle func(context.Context) error) error {
	return c.intercept(slices.Contains(writeMethods, path.Base(fullMethod)), func() error {
		if ctx.Err() != nil {
			return status.FromContextError(ctx.Err()).Err()
		}
		roles, err := c.connect()
		if err != nil {
			return err
		}
		target, err := c.node.route(c.targets)
		if err == nil {
			err = target.serve(ctx, fullMethod, roles, handle)
		}
		return status.Convert(err).Err()
	})
}

// handler is a generated gRPC handler, and the service that it is for.
type handler struct {
	service any
	unary   grpc.MethodHandler
	stream  grpc.StreamHandler
}

var handlers = sync.OnceValue(func() map[string]handler {
	byMethod := map[string]handler{}
	for description, service := range apis {
		prefix := "/" + description.ServiceName + "/"
		for _, method := range description.Methods {
			byMethod[prefix+method.MethodName] = handler{service: service, unary: method.Handler}
		}
		for _, stream := range description.Streams {
			byMethod[prefix+stream.StreamName] = handler{service: service, stream: stream.Handler}
		}
	}
	return byMethod
})

func copyMessage(to, from any) error {
	proto.Merge(to.(proto.Message), from.(proto.Message))
	return nil
}

func (c *directConn) Invoke(ctx context.Context, method string, request, reply any, _ ...grpc.CallOption) error {
	h := handlers()[method]
	return c.call(ctx, method, func(ctx context.Context) error {
		result, err := h.unary(h.service, ctx, func(into any) error { return copyMessage(into, request) }, nil)
		if err != nil {
			return err
		}
		return copyMessage(reply, result)
	})
}

func (c *directConn) NewStream(
	ctx context.Context, description *grpc.StreamDesc, method string, _ ...grpc.CallOption,
) (grpc.ClientStream, error) {
	return &directStream{ctx: ctx, conn: c, method: method, uploads: description.ClientStreams}, nil
}

// directStream runs its handler to the end when the last request is sent, and keeps the replies.
type directStream struct {
	grpc.ClientStream
	ctx    context.Context
	conn   *directConn
	method string
	// uploads is true for a method that takes many requests.
	uploads           bool
	requests, replies []proto.Message
	err               error
	// live carries the replies of a handler that goes on until the call ends. err is set before it is closed.
	live chan proto.Message
}

func (s *directStream) Context() context.Context { return s.ctx }

func (s *directStream) CloseSend() error {
	if s.uploads {
		s.handle()
	}
	return nil
}

func (s *directStream) SendMsg(request any) error {
	// The sender may use its buffer again.
	s.requests = append(s.requests, proto.Clone(request.(proto.Message)))
	if logs, ok := request.(*machine.LogsRequest); ok && logs.Follow {
		s.live = make(chan proto.Message)
		go func() {
			defer close(s.live)
			s.handle()
		}()
	} else if !s.uploads {
		s.handle()
	}
	return nil
}

func (s *directStream) handle() {
	h := handlers()[s.method]
	s.err = s.conn.call(s.ctx, s.method, func(ctx context.Context) error {
		return h.stream(h.service, &serverSide{ctx: ctx, client: s})
	})
}

func (s *directStream) RecvMsg(into any) error {
	if s.live != nil {
		if reply, open := <-s.live; open {
			return copyMessage(into, reply)
		}
	}
	if s.err != nil {
		return s.err
	}
	return takeMessage(&s.replies, into)
}

func takeMessage(queue *[]proto.Message, into any) error {
	if len(*queue) == 0 {
		return io.EOF
	}
	next := (*queue)[0]
	*queue = (*queue)[1:]
	return copyMessage(into, next)
}

type serverSide struct {
	grpc.ServerStream
	ctx    context.Context
	client *directStream
}

func (s *serverSide) Context() context.Context { return s.ctx }
func (s *serverSide) RecvMsg(into any) error   { return takeMessage(&s.client.requests, into) }

func (s *serverSide) SendMsg(reply any) error {
	if s.client.live != nil {
		select {
		case s.client.live <- reply.(proto.Message):
			return nil
		case <-s.ctx.Done():
			return status.FromContextError(s.ctx.Err()).Err()
		}
	}
	s.client.replies = append(s.client.replies, reply.(proto.Message))
	return nil
}

// Running returns the version and the config that the machine runs. Both are empty while it
// is down. The config is also empty in maintenance mode, and while another is staged or on trial.
func (n *Node) Running() (version string, config []byte) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.boot == nil {
		return "", nil
	}
	if n.boot.active != nil && n.boot.active == n.stored {
		config, _ = n.boot.active.Bytes()
	}
	return n.image.version, config
}
