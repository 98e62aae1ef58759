// Package s3server runs SeaweedFS as a real S3 server for tests. It listens on loopback only, and reports to nobody.
package s3server

import (
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"

	"github.com/gitopsctl/gitopsctl/internal/lab/sim"
)

// Server has one bucket, and one access key that may do everything.
type Server struct {
	// Endpoint is a URL. What is sent there passes Intercept.
	Endpoint                     string
	Bucket                       string
	AccessKeyID, SecretAccessKey string
	// Client goes straight to the server.
	Client minio.Core

	intercept atomic.Pointer[Interceptor]
}

// Interceptor sees a request before the server does, and reports whether it has answered in its place.
type Interceptor func(http.ResponseWriter, *http.Request) (answered bool)

// Outage drops every connection.
func Outage(http.ResponseWriter, *http.Request) bool { panic(http.ErrAbortHandler) }

// Intercept sets the interceptor, or takes it away if it is nil.
func (s *Server) Intercept(with Interceptor) { s.intercept.Store(&with) }

// Start gives a server that ends with the test. It holds back writes for its first 20 seconds, so share it.
func Start(t testing.TB) *Server {
	t.Helper()
	s := &Server{Bucket: "backups", AccessKeyID: "ID" + rand.Text(), SecretAccessKey: "KEY" + rand.Text()}
	dir := t.TempDir()
	check(t, os.WriteFile(filepath.Join(dir, "s3.json"), fmt.Appendf(nil, `{"identities": [{"name": "lab",
		"credentials": [{"accessKey": %q, "secretKey": %q}], "actions": ["Admin"]}]}`,
		s.AccessKeyID, s.SecretAccessKey), 0o600))
	ports := freePorts(t, 8)
	args := []string{
		"-logtostderr", "server", "-dir=.", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false",
		"-s3", "-s3.config=s3.json", "-s3.port.iceberg=0", "-s3.localSocket=s3.sock", "-filer.localSocket=filer.sock",
		"-master.volumeSizeLimitMB=1024", "-volume.max=50",
	}
	for i, part := range []string{"s3", "master", "volume", "filer"} {
		args = append(args, "-"+part+".port="+ports[2*i], "-"+part+".port.grpc="+ports[2*i+1])
		// No flag moves these sockets, and a kill leaves them.
		t.Cleanup(func() { _ = os.Remove("/tmp/seaweedfs-" + part + "-grpc-" + ports[2*i+1] + ".sock") })
	}
	command := exec.Command("weed", args...)
	command.Dir, command.Env = dir, []string{"HOME=" + dir, "TMPDIR=" + dir}
	process, err := sim.StartProcess(command, filepath.Join(dir, "log"))
	check(t, err)
	t.Cleanup(process.Kill)

	address := "127.0.0.1:" + ports[0]
	s.Client.Client, err = minio.New(address, &minio.Options{
		Creds: credentials.NewStaticV4(s.AccessKeyID, s.SecretAccessKey, ""), Region: "us-east-1", MaxRetries: 1,
	})
	check(t, err)
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	check(t, process.Await(ctx, func() error { return s.Client.MakeBucket(ctx, s.Bucket, minio.MakeBucketOptions{}) }))
	// A bucket can be made before a volume is there to write to.
	check(t, process.Await(ctx, func() error { return s.put(ctx, "ready", "yes") }))
	check(t, s.Client.RemoveObject(ctx, s.Bucket, "ready", minio.RemoveObjectOptions{}))
	s.serve(t, address)
	return s
}

func (s *Server) serve(t testing.TB, address string) {
	proxy := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: address})
	proxy.ErrorLog = log.New(io.Discard, "", 0)
	s.Intercept(nil)
	front := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if intercept := *s.intercept.Load(); intercept == nil || !intercept(w, r) {
			proxy.ServeHTTP(w, r)
		}
	}))
	t.Cleanup(front.Close)
	s.Endpoint = front.URL
}

// Put writes an object.
func (s *Server) Put(t testing.TB, key, content string) {
	t.Helper()
	check(t, s.put(t.Context(), key, content))
}

func (s *Server) put(ctx context.Context, key, content string) error {
	_, err := s.Client.Client.PutObject(ctx, s.Bucket, key, strings.NewReader(content), int64(len(content)),
		minio.PutObjectOptions{})
	return err
}

// Keys lists the objects under a prefix, in the order of their names.
func (s *Server) Keys(t testing.TB, prefix string) (keys []string) {
	t.Helper()
	options := minio.ListObjectsOptions{Prefix: prefix, Recursive: true}
	for object := range s.Client.ListObjectsIter(t.Context(), s.Bucket, options) {
		check(t, object.Err)
		keys = append(keys, object.Key)
	}
	return keys
}

func freePorts(t testing.TB, count int) (ports []string) {
	for range count {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		check(t, err)
		defer listener.Close()
		ports = append(ports, strconv.Itoa(listener.Addr().(*net.TCPAddr).Port))
	}
	return ports
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
