package snapshots

import (
	"context"
	"crypto/pbkdf2"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/http"
	"net/url"
	"os"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"

	"github.com/gitopsctl/gitopsctl/clusters"
)

const (
	attempts    = 3
	dialTimeout = 10 * time.Second
	// stallTimeout ends a transfer in which nothing moves, however long a moving one may take.
	stallTimeout = time.Minute
	// partSize is all of a snapshot that an upload holds in memory.
	partSize = 16 << 20
)

// Bucket is one cluster's place in an S3 bucket: PREFIX/FOLDER/TAG/. The tag tells apart clusters of the same name.
type Bucket struct {
	client    minio.Core
	transport *http.Transport
	spec      clusters.S3
	folder    string
	// tags has the present tag, and then those of former secrets.
	tags []string
	// foreign is the number of snapshots that the last listing found under other tags.
	foreign int
}

// NewBucket connects to nothing yet. marks are values that only this cluster has, the present one first.
func NewBucket(spec clusters.S3, folder string, marks []string) (*Bucket, error) {
	endpoint, err := url.Parse(spec.Endpoint)
	if err != nil {
		return nil, err
	}
	b := &Bucket{spec: spec, folder: path.Join(spec.Prefix, folder) + "/"}
	for _, mark := range marks {
		// A slow hash, since the mark may be a token that a person has made up.
		tag, err := pbkdf2.Key(sha256.New, mark, []byte("gitopsctl bucket tag\n"+folder), 100_000, 6)
		if err != nil {
			return nil, err
		}
		b.tags = append(b.tags, hex.EncodeToString(tag))
	}
	secure := endpoint.Scheme == "https"
	if b.transport, err = minio.DefaultTransport(secure); err != nil {
		return nil, err
	}
	b.transport.DialContext = dial
	b.client.Client, err = minio.New(endpoint.Host, &minio.Options{
		// These alone: never the environment's, a file's or a metadata server's.
		Creds:  credentials.NewStaticV4(spec.AccessKeyID, spec.SecretAccessKey, ""),
		Secure: secure, Region: spec.Region, Transport: b.transport, MaxRetries: attempts,
	})
	return b, b.failed("use", err)
}

// Close drops the connections. The bucket may be nil.
func (b *Bucket) Close() {
	if b != nil {
		b.transport.CloseIdleConnections()
	}
}

func (b *Bucket) String() string { return b.url(b.folder+b.tags[0]) + " at " + b.spec.Endpoint }

func (b *Bucket) url(key string) string { return "s3://" + b.spec.Bucket + "/" + key }

// failed quotes a server by its code alone, since its message may repeat the credentials.
func (b *Bucket) failed(verb string, err error) error {
	if err == nil {
		return nil
	}
	if refusal, ok := errors.AsType[minio.ErrorResponse](err); ok && refusal.StatusCode != 0 {
		err = b.refused(refusal)
	} else if request, ok := errors.AsType[*url.Error](err); ok {
		err = request.Err
	}
	return fmt.Errorf("cannot %s %s: %w", verb, b, err)
}

func (b *Bucket) refused(refusal minio.ErrorResponse) error {
	switch refusal.Code {
	case minio.NoSuchKey:
		return fs.ErrNotExist
	case minio.NoSuchBucket:
		return errors.New("the bucket does not exist")
	case minio.InvalidAccessKeyID, minio.SignatureDoesNotMatch:
		return fmt.Errorf("the server refuses the credentials (%s)", refusal.Code)
	}
	code := strings.NewReplacer(b.spec.AccessKeyID, "…", b.spec.SecretAccessKey, "…").Replace(refusal.Code)
	return fmt.Errorf("the server answers with status %d, %.60q", refusal.StatusCode, code)
}

func (b *Bucket) entry(key string) (_ Entry, named, own bool) {
	tag, name, _ := strings.Cut(strings.TrimPrefix(key, b.folder), "/")
	e, named := parseName(name)
	e.key, e.URL = key, b.url(key)
	return e, named, named && slices.Contains(b.tags, tag)
}

func (b *Bucket) list(ctx context.Context) (entries []Entry, _ error) {
	if b == nil {
		return nil, nil
	}
	b.foreign = 0
	options := minio.ListObjectsOptions{Prefix: b.folder, Recursive: true}
	for object := range b.client.ListObjectsIter(ctx, b.spec.Bucket, options) {
		if object.Err != nil {
			return nil, b.failed("list", object.Err)
		}
		if e, named, own := b.entry(object.Key); own {
			e.Size = object.Size
			entries = append(entries, e)
		} else if named {
			b.foreign++
		}
	}
	// The library ends a cancelled listing as it does a whole one.
	return entries, b.failed("list", context.Cause(ctx))
}

func (b *Bucket) upload(ctx context.Context, e *Entry) error {
	file, err := os.Open(e.Path)
	if err != nil {
		return err
	}
	defer file.Close()
	key := b.folder + b.tags[0] + "/" + e.Name
	_, err = b.client.Client.PutObject(ctx, b.spec.Bucket, key, file, e.Size,
		// With the digests, the server checks each part, and the library sends one at a time.
		minio.PutObjectOptions{PartSize: partSize, SendContentMd5: true})
	if err == nil {
		e.key, e.URL = key, b.url(key)
	}
	return b.failed("upload to", err)
}

func (b *Bucket) download(ctx context.Context, e Entry) (io.ReadCloser, error) {
	body, _, _, err := b.client.GetObject(ctx, b.spec.Bucket, e.key, minio.GetObjectOptions{})
	if err != nil {
		return nil, b.failed("download from", err)
	}
	return download{body, b}, nil
}

type download struct {
	io.ReadCloser
	from *Bucket
}

func (d download) Read(to []byte) (int, error) {
	n, err := d.ReadCloser.Read(to)
	if !errors.Is(err, io.EOF) {
		err = d.from.failed("download from", err)
	}
	return n, err
}

func (b *Bucket) remove(ctx context.Context, e Entry) error {
	return b.failed("delete from", b.client.RemoveObject(ctx, b.spec.Bucket, e.key, minio.RemoveObjectOptions{}))
}

// abortAbandoned frees the parts of uploads that were killed: those that have since been repeated, and old ones.
// Not every server or policy allows that, and no snapshot depends on it.
func (b *Bucket) abortAbandoned(ctx context.Context, entries []Entry) {
	found, _ := b.client.ListMultipartUploads(ctx, b.spec.Bucket, b.folder, "", "", "", 1000)
	for _, upload := range found.Uploads {
		e, _, own := b.entry(upload.Key)
		repeated := slices.ContainsFunc(entries, func(stored Entry) bool { return stored.key == upload.Key })
		if own && (repeated || time.Since(e.Taken) > abandonedAfter) {
			_ = b.client.AbortMultipartUpload(ctx, b.spec.Bucket, upload.Key, upload.UploadID)
		}
	}
}

func dial(ctx context.Context, network, address string) (net.Conn, error) {
	conn, err := (&net.Dialer{Timeout: dialTimeout}).DialContext(ctx, network, address)
	if err != nil {
		return nil, err
	}
	return impatient{conn}, nil
}

// impatient is a connection that fails once nothing has moved on it, in either direction, for stallTimeout.
type impatient struct{ net.Conn }

func (c impatient) Read(to []byte) (int, error) {
	_ = c.SetDeadline(time.Now().Add(stallTimeout))
	return c.Conn.Read(to)
}

func (c impatient) Write(data []byte) (int, error) {
	_ = c.SetDeadline(time.Now().Add(stallTimeout))
	return c.Conn.Write(data)
}
