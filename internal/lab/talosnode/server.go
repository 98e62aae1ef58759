package talosnode

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509/pkix"
	"errors"
	"net"
	"slices"
	"strconv"
	"strings"

	"github.com/siderolabs/crypto/x509"
	"github.com/siderolabs/talos/pkg/machinery/api/common"
	"github.com/siderolabs/talos/pkg/machinery/constants"
	"github.com/siderolabs/talos/pkg/machinery/role"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/metadata"
	grpcpeer "google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"

	"github.com/gitopsctl/gitopsctl/internal/lab/sim"
)

func (n *Node) newServer() *grpc.Server {
	server := grpc.NewServer(
		grpc.Creds(credentials.NewTLS(&tls.Config{GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) {
			n.mu.Lock()
			defer n.mu.Unlock()
			return n.handshake()
		}})),
		grpc.MaxRecvMsgSize(constants.GRPCMaxMessageSize),
		grpc.UnaryInterceptor(n.interceptUnary),
		grpc.StreamInterceptor(n.interceptStream),
	)
	for description, service := range apis {
		server.RegisterService(description, service)
	}
	return server
}

// convergeListeners listens on the machine's addresses. Losing one drops its connections.
func (n *Node) convergeListeners() {
	b := n.boot
	n.certify()
	var wanted []string
	if n.server != nil && b.certified && n.online() {
		wanted = n.addresses()
	}
	for address, listener := range b.listeners {
		if !slices.Contains(wanted, address) {
			_ = listener.Close()
			delete(b.listeners, address)
		}
	}
	for _, address := range wanted {
		if b.listeners[address] != nil {
			continue
		}
		listener, err := sim.Listen(net.JoinHostPort(address, strconv.Itoa(apiPort)))
		if err != nil {
			n.record(sim.EventFault, err.Error())
			continue
		}
		b.listeners[address] = listener
		go func() { _ = n.server.Serve(listener) }()
	}
}

// handshake is also the firewall, which stops new connections and spares those that are open.
func (n *Node) handshake() (*tls.Config, error) {
	if n.boot == nil || !n.online() || !n.filter().admits(operator, apiPort) {
		return nil, errors.New("no route to host")
	}
	return n.tlsConfig()
}

func (n *Node) tlsConfig() (*tls.Config, error) {
	b := n.boot
	if b.tls != nil {
		return b.tls, nil
	}
	config := &tls.Config{MinVersion: tls.VersionTLS13, NextProtos: []string{"h2"}, SessionTicketsDisabled: true}
	signer, name, hosts := b.signer, constants.MaintenanceServiceCommonName, n.addresses()
	if c := b.active; c != nil {
		name = c.hostname(n.machine)
		hosts = slices.Concat(hosts, []string{name}, c.Machine().Security().CertSANs())
		config.ClientAuth = tls.RequireAndVerifyClientCert
		config.ClientCAs = sim.KeyPair{Cert: bytes.Join(b.clientCAs, []byte("\n"))}.Pool()
	} else {
		var err error
		if signer, err = sim.NewCA(name); err != nil {
			return nil, err
		}
	}
	issued, err := signer.Issue(pkix.Name{CommonName: name}, hosts...)
	if err != nil {
		return nil, err
	}
	certificate, err := issued.TLS()
	if err != nil {
		return nil, err
	}
	config.Certificates = []tls.Certificate{*certificate}
	b.tls = config
	return config, nil
}

// SyncClock sets the machine's time, at which it makes a new key.
func (n *Node) SyncClock() {
	n.change(func() {
		if n.boot != nil {
			n.boot.tls = nil
		}
	})
}

// Fingerprint returns the last one that a machine in maintenance mode has printed on its console.
func (n *Node) Fingerprint() string {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.fingerprint()
}

func (n *Node) fingerprint() string {
	if n.boot == nil || n.boot.active != nil {
		return ""
	}
	config, err := n.tlsConfig()
	must(err)
	return x509.SPKIFingerprint(config.Certificates[0].Leaf).String()
}

// rolesOf returns the roles in the client's certificate. Without one, the machine is in maintenance mode.
func rolesOf(ctx context.Context) role.Set {
	client, _ := grpcpeer.FromContext(ctx)
	certificates := client.AuthInfo.(credentials.TLSInfo).State.PeerCertificates
	if len(certificates) == 0 {
		return role.MakeSet(role.Reader)
	}
	roles, _ := role.Parse(certificates[0].Subject.Organization)
	return roles
}

// route finds the machine that a call's metadata names. Only a control plane forwards.
func (n *Node) route(targets []string) (*Node, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if len(targets) == 0 || n.boot == nil || n.boot.active == nil {
		return n, nil
	}
	target := targets[0]
	if _, _, err := net.SplitHostPort(target); err == nil {
		return nil, status.Errorf(codes.Internal, "invalid target %q", target)
	}
	if target == n.name || slices.Contains(n.addresses(), target) {
		return n, nil
	}
	if !n.boot.active.controlPlane() {
		return nil, status.Error(codes.PermissionDenied, "no request forwarding")
	}
	if !n.online() {
		return nil, errUnreachable
	}
	for _, p := range n.site.allPeers() {
		if (target == p.host || target == p.name) && p.certified && n.boot.forwardsTo(p.api) &&
			n.site.connect(n.asPeer(), p, apiPort) {
			return p.node, nil
		}
	}
	return nil, errUnreachable
}

var errFanOut = status.Error(codes.InvalidArgument, "one-2-many proxying is not supported for COSI methods")

func (n *Node) interceptUnary(
	ctx context.Context, request any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler,
) (any, error) {
	ask := func(targets []string) (reply any, err error) {
		target, err := n.route(targets)
		if err != nil {
			return nil, err
		}
		err = target.serve(ctx, info.FullMethod, rolesOf(ctx), func(ctx context.Context) (err error) {
			reply, err = handler(ctx, request)
			return err
		})
		return reply, err
	}
	many := metadata.ValueFromIncomingContext(ctx, "nodes")
	switch {
	case len(many) == 0 || n.Fingerprint() != "":
		return ask(metadata.ValueFromIncomingContext(ctx, "node"))
	case strings.HasPrefix(info.FullMethod, "/cosi."):
		return nil, errFanOut
	default:
		return fanOut(info.FullMethod, many, ask)
	}
}

// fanOut succeeds whatever the machines say: each one's error is in the metadata of its message.
func fanOut(fullMethod string, targets []string, ask func([]string) (any, error)) (any, error) {
	method, err := protoregistry.GlobalFiles.FindDescriptorByName(
		protoreflect.FullName(strings.ReplaceAll(fullMethod[1:], "/", ".")))
	if err != nil {
		return nil, err
	}
	replyType, err := protoregistry.GlobalTypes.FindMessageByName(
		method.(protoreflect.MethodDescriptor).Output().FullName())
	if err != nil {
		return nil, err
	}
	all := replyType.New()
	field := all.Descriptor().Fields().ByName("messages")
	messages := all.Mutable(field).List()
	for _, target := range targets {
		about, message := &common.Metadata{Hostname: target}, messages.NewElement()
		if reply, err := ask([]string{target}); err != nil {
			about.Error, about.Status = err.Error(), status.Convert(err).Proto()
		} else {
			message = reply.(proto.Message).ProtoReflect().Get(field).List().Get(0)
		}
		message.Message().Set(message.Message().Descriptor().Fields().ByName("metadata"),
			protoreflect.ValueOfMessage(about.ProtoReflect()))
		messages.Append(message)
	}
	return all.Interface(), nil
}

// interceptStream does not fan out: of several machines, the first answers.
func (n *Node) interceptStream(
	service any, stream grpc.ServerStream, info *grpc.StreamServerInfo, handler grpc.StreamHandler,
) error {
	ctx := stream.Context()
	many := metadata.ValueFromIncomingContext(ctx, "nodes")
	if len(many) > 0 && strings.HasPrefix(info.FullMethod, "/cosi.") {
		return errFanOut
	}
	target, err := n.route(append(many, metadata.ValueFromIncomingContext(ctx, "node")...))
	if err != nil {
		return err
	}
	return target.serve(ctx, info.FullMethod, rolesOf(ctx), func(ctx context.Context) error {
		return handler(service, streamWithContext{stream, ctx})
	})
}

type streamWithContext struct {
	grpc.ServerStream
	ctx context.Context
}

func (s streamWithContext) Context() context.Context { return s.ctx }
