// Package host is the little that managing K3s asks of a machine, and a way to ask it over SSH.
//
// It reads SSH keys and known_hosts, talks to ssh-agent, and connects to the hosts and jump hosts that it is given.
// There it runs only the scripts of this package, as root.
package host

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"time"
)

// Host is one machine, with root's rights. Paths are absolute. It connects when first used and
// again after a connection broke, and may be used concurrently.
type Host interface {
	Rotator
	// Read returns the files that exist. A path that ends in "/" stands for the files in it.
	Read(ctx context.Context, paths []string) (Files, error)
	// Inspect runs a K3s binary for its version, and tests paths.
	Inspect(ctx context.Context, binary string, paths []string) (Facts, error)
	// Status reads a unit. Given a kubeconfig, it also asks the machine's own API server.
	Status(ctx context.Context, unit, binary, kubeconfig string) (Status, error)
	// Journal writes the last lines that a unit has logged, or all for a negative tail. With follow it goes on until
	// the context ends, and leaves no process on the machine.
	Journal(ctx context.Context, unit string, tail int, follow bool, to io.Writer) error
	// Addresses lists the machine's own addresses in the kernel's order, or none if it has no "ip" to ask.
	Addresses(ctx context.Context) ([]Address, error)
	// Modified returns when a file was last written, to the second.
	Modified(ctx context.Context, path string) (time.Time, error)
	// Active returns those of the units that are.
	Active(ctx context.Context, units []string) ([]string, error)
	// Cluster asks the machine's own API server which cluster it serves. The answer is empty if it does not say.
	Cluster(ctx context.Context, binary, kubeconfig string) (Cluster, error)
	// Put writes a whole file or nothing, and makes its folder.
	Put(ctx context.Context, path string, mode fs.FileMode, content io.Reader, sha256 string) error
	// Download streams a file that nothing writes to. It fails with fs.ErrNotExist if there is none.
	Download(ctx context.Context, path string, receive func(size int64, content io.Reader) error) error
	// Free returns how many bytes are left on the file system that holds a path.
	Free(ctx context.Context, path string) (int64, error)
	// Do carries the operations out in order, up to the first that fails. It starts once all
	// have arrived, and goes on if the connection breaks.
	Do(ctx context.Context, ops []Op) error
	// SaveEtcd has K3s take a snapshot, copies it, and deletes it on the machine.
	SaveEtcd(ctx context.Context, request EtcdSnapshot, to io.Writer) error
	// SaveSQLite writes a tar archive of the database in a folder, and of its write-ahead log.
	SaveSQLite(ctx context.Context, dir string, to io.Writer) error
	Close() error
}

// BinaryInVar is the last place for K3s's binary. No SELinux policy knows it, so a move there labels the file.
const BinaryInVar = "/var/lib/gitopsctl/bin/k3s"

var (
	// ErrLost means that the connection broke, so that a write may or may not have happened.
	ErrLost = errors.New("the SSH connection broke")
	// ErrWrongKey means that a machine other than the pinned one answered.
	ErrWrongKey = errors.New("wrong SSH host key")
)

// Files maps a path to its content.
type Files map[string][]byte

// Facts describes a machine.
type Facts struct {
	Hostname string
	// Machine is what "uname -m" prints.
	Machine string
	// Version is empty if the binary is missing or does not run.
	Version          string
	Exists, Writable map[string]bool
}

// Status is a unit at one moment.
type Status struct {
	BootID string
	// Invocation changes with each start of the unit.
	Invocation string
	// State is systemd's ActiveState.
	State string
	// Busy is true while a start or a stop is queued or under way.
	Busy bool
	// Ready is true if the API server was asked, and it and its datastore are ready.
	Ready bool
	// Restarts counts how often systemd has started it again by itself. ExitCode is 0 while a process runs.
	Restarts, ExitCode int
	// Age is for how long it has been active. It is 0 if that is not known.
	Age time.Duration
}

// Cluster tells one cluster from another that has the same certificate authority.
type Cluster struct {
	// UID and Founded are those of the namespace kube-system.
	UID     string    `json:"uid"`
	Founded time.Time `json:"creationTimestamp"`
}

// EtcdSnapshot says where a server takes a snapshot.
type EtcdSnapshot struct {
	Binary, DataDir, Dir, Name string
	// Server is the server's own URL, if its port is not the usual one.
	Server string
}

// Verb is the kind of an operation.
type Verb string

// The verbs. The ones that name a unit have it in Op.Path.
const (
	// Keep makes To a hard link to Path, unless To exists.
	Keep Verb = "keep"
	// Move renames Path to To.
	Move Verb = "move"
	// MoveBack is Move, if Path exists. It takes a folder too.
	MoveBack Verb = "move-back"
	// Remove deletes a file, if it exists, and RemoveAll a folder.
	Remove    Verb = "remove"
	RemoveAll Verb = "remove-all"
	// MakePrivate makes a folder that only root can enter.
	MakePrivate Verb = "make-private"
	// Flush brings what was moved in or out of a folder to the disk.
	Flush Verb = "flush"
	// Reload has systemd read its units again.
	Reload Verb = "reload"
	// Restart reloads systemd, enables the unit and restarts it, without waiting.
	Restart Verb = "restart"
	// Launch reloads systemd and starts the unit, without enabling it and without waiting.
	Launch Verb = "launch"
	// Halt stops the unit, and waits for that.
	Halt Verb = "halt"
	// Disable stops the unit for good, and waits for that.
	Disable Verb = "disable"
	Reboot  Verb = "reboot"
)

// Op is one operation of Host.Do.
type Op struct {
	Verb     Verb
	Path, To string
}
