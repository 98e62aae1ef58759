package k3shost

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"
	"strings"
	"time"

	"github.com/gitopsctl/gitopsctl/internal/k3s/host"
	"github.com/gitopsctl/gitopsctl/internal/lab/sim"
)

// Direct reaches a host in process, without SSH or a shell.
type Direct struct {
	Host *Host
	// Pass, if set, carries each call, and may delay it, drop it or lose its reply. Its own
	// errors count as a broken connection.
	Pass func(write bool, call func() error) error
}

var _ host.Host = Direct{}

func (d Direct) call(ctx context.Context, write bool, do func() error) error {
	h := d.Host
	var failure error
	carried := func() error {
		h.mu.Lock()
		reachable := h.reachable()
		h.mu.Unlock()
		switch {
		case ctx.Err() != nil:
			return ctx.Err()
		case !reachable:
			failure = fmt.Errorf("dial %s: no route to host", h.IP)
		case h.has(sim.WrongHostKey):
			failure = host.ErrWrongKey
		default:
			failure = do()
		}
		return nil
	}
	pass := d.Pass
	if pass == nil {
		pass = func(_ bool, call func() error) error { return call() }
	}
	if err := pass(write, carried); err != nil {
		return fmt.Errorf("%w: %w", host.ErrLost, err)
	}
	return failure
}

// Read implements host.Host.
func (d Direct) Read(ctx context.Context, paths []string) (host.Files, error) {
	files := host.Files{}
	return files, d.call(ctx, false, func() error {
		for _, asked := range paths {
			names := []string{asked}
			if strings.HasSuffix(asked, "/") {
				names = d.Host.Disk.List(asked)
			}
			for _, name := range names {
				if content, found := d.Host.Disk.Read(name); found {
					files[name] = content
				}
			}
		}
		return nil
	})
}

// Inspect implements host.Host.
func (d Direct) Inspect(ctx context.Context, binary string, paths []string) (facts host.Facts, err error) {
	err = d.call(ctx, false, func() error {
		content, _ := d.Host.Disk.Read(binary)
		facts = host.Facts{
			Hostname: d.Host.Name, Machine: "aarch64", Version: versionOf(content), Exists: map[string]bool{},
			Writable: map[string]bool{},
		}
		for _, name := range paths {
			onEveryHost := slices.Contains([]string{"/", "/opt", "/usr", "/usr/local", "/usr/local/bin", "/var"}, name)
			facts.Exists[name] = onEveryHost || d.Host.Disk.Exists(name)
			facts.Writable[name] = facts.Exists[name] && !d.readOnly(name)
		}
		return nil
	})
	return facts, err
}

func (d Direct) readOnly(name string) bool {
	return strings.HasPrefix(name+"/", "/usr/") && d.Host.has(sim.ReadOnlyUsr) ||
		strings.HasPrefix(name+"/", "/opt/") && d.Host.has(ReadOnlyImage)
}

// Active implements host.Host.
func (d Direct) Active(ctx context.Context, units []string) (active []string, err error) {
	err = d.call(ctx, false, func() error {
		for _, unit := range units {
			if _, err := d.Host.systemctl("is-active", unit, false); err == nil {
				active = append(active, unit)
			}
		}
		return nil
	})
	return active, err
}

// Cluster implements host.Host.
func (d Direct) Cluster(ctx context.Context, _, _ string) (cluster host.Cluster, err error) {
	err = d.call(ctx, false, func() error {
		cluster.UID, cluster.Founded, _ = d.Host.systemNamespace()
		return nil
	})
	return cluster, err
}

// Status implements host.Host.
func (d Direct) Status(ctx context.Context, unit, _, kubeconfig string) (status host.Status, err error) {
	err = d.call(ctx, false, func() error {
		h := d.Host
		h.mu.Lock()
		defer h.mu.Unlock()
		status = host.Status{BootID: h.bootID(), State: h.oneshotState(unit)}
		if unit == h.unit {
			status.Invocation, status.State, status.Busy = h.invocation, h.state, h.busy
			status.Restarts, status.ExitCode = h.restarts, h.exitCode()
			status.Ready = kubeconfig != "" && h.ready()
			if h.state == "active" {
				status.Age = max(time.Since(h.started), time.Millisecond)
			}
		}
		return nil
	})
	return status, err
}

// Put implements host.Host.
func (d Direct) Put(ctx context.Context, path string, mode fs.FileMode, content io.Reader, _ string) error {
	return d.call(ctx, true, func() error {
		data, err := io.ReadAll(content)
		switch {
		case err != nil:
			return err
		case d.Host.has(sim.FullDisk):
			return errors.New("no space left on device")
		case d.readOnly(path):
			return errors.New("read-only file system")
		case d.Host.has(sim.CutUpload) && versionOf(data) != "":
			return host.ErrLost
		}
		return d.Host.Disk.Write(path, data, mode)
	})
}

// Do implements host.Host.
func (d Direct) Do(ctx context.Context, ops []host.Op) error {
	return d.call(ctx, true, func() error {
		for _, op := range ops {
			if err := d.do(op); err != nil {
				return err
			}
		}
		d.Host.mu.Lock()
		defer d.Host.mu.Unlock()
		if d.Host.strikes(sim.LoseReply) {
			return host.ErrLost
		}
		return nil
	})
}

func (d Direct) do(op host.Op) (err error) {
	disk := d.Host.Disk
	content, exists := disk.Read(op.Path)
	_, taken := disk.Read(op.To)
	switch op.Verb {
	case host.MoveBack:
		if disk.Exists(op.Path) {
			err = disk.Rename(op.Path, op.To)
		}
	case host.Keep, host.Move:
		switch {
		case op.Verb == host.Keep && taken:
			return nil
		case !exists:
			return fmt.Errorf("%s: no such file", op.Path)
		}
		if err = disk.Write(op.To, content, 0o600); err == nil && op.Verb != host.Keep {
			err = disk.RemoveAll(op.Path)
		}
	case host.Remove, host.RemoveAll:
		err = disk.RemoveAll(op.Path)
	case host.Reload:
		_, err = d.Host.systemctl("daemon-reload", "", false)
	case host.Restart:
		for _, verb := range []string{"enable", "daemon-reload", "restart"} {
			if _, err = d.Host.systemctl(verb, op.Path, false); err != nil {
				break
			}
		}
	case host.Launch:
		if _, err = d.Host.systemctl("daemon-reload", "", false); err == nil {
			_, err = d.Host.systemctl("start", op.Path, false)
		}
	case host.Halt:
		_, err = d.Host.systemctl("stop", op.Path, false)
	case host.Disable, host.Reboot:
		_, err = d.Host.systemctl(string(op.Verb), op.Path, true)
	}
	return err
}

// SaveEtcd implements host.Host.
func (d Direct) SaveEtcd(ctx context.Context, request host.EtcdSnapshot, to io.Writer) error {
	return d.call(ctx, false, func() error {
		file, err := d.Host.saveSnapshot(request.Name, request.Server)
		if err != nil {
			return err
		}
		content, _ := d.Host.Disk.Read(file)
		_, err = to.Write(content)
		return errors.Join(err, d.Host.Disk.RemoveAll(file))
	})
}

// SaveSQLite implements host.Host.
func (d Direct) SaveSQLite(ctx context.Context, dir string, to io.Writer) error {
	return d.call(ctx, false, func() error {
		d.Host.beforeReading()
		archive := host.NewArchive(to)
		for _, name := range host.SQLiteFiles {
			content, _ := d.Host.Disk.Read(dir + "/" + name)
			if err := archive.Add(name, int64(len(content)), bytes.NewReader(content)); err != nil {
				return err
			}
		}
		return archive.Close()
	})
}

// Download implements host.Host.
func (d Direct) Download(ctx context.Context, path string, receive func(int64, io.Reader) error) error {
	return d.call(ctx, false, func() error {
		content, found := d.Host.Disk.Read(path)
		if !found {
			return fs.ErrNotExist
		}
		return receive(int64(len(content)), bytes.NewReader(content))
	})
}

// Free implements host.Host.
func (d Direct) Free(ctx context.Context, _ string) (free int64, err error) {
	err = d.call(ctx, false, func() error {
		if !d.Host.has(sim.FullDisk) {
			free = 64 << 30
		}
		return nil
	})
	return free, err
}

// Close implements host.Host.
func (Direct) Close() error { return nil }
