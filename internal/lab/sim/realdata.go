package sim

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
)

// etcdFolder has etcd's data, in the folder of the servers.
const etcdFolder = "etcd"

// etcdRange and etcdKey are messages of etcd's JSON gateway.
type etcdRange struct {
	Key []byte `json:"key"`
	End []byte `json:"range_end,omitempty"`
}

type etcdKey struct {
	Key   []byte `json:"key"`
	Value []byte `json:"value"`
}

// callEtcd sends a request to etcd's JSON gateway, and gives read the replies, if it is set.
func (k *Kubernetes) callEtcd(ctx context.Context, method string, message any, read func(*json.Decoder) error) error {
	body, err := json.Marshal(message)
	if err != nil {
		return err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, k.etcdURL("2379")+"/v3/"+method,
		bytes.NewReader(body))
	if err != nil {
		return err
	}
	// A kept connection would be dead after a restore.
	request.Close = true
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("etcd answers %s", response.Status)
	}
	if read == nil {
		return nil
	}
	return read(json.NewDecoder(response.Body))
}

// Snapshot implements Datastore.
func (k *Kubernetes) Snapshot(ctx context.Context, to io.Writer) error {
	k.running.RLock()
	defer k.running.RUnlock()
	return k.callEtcd(ctx, "maintenance/snapshot", struct{}{}, func(chunks *json.Decoder) error {
		for chunks.More() {
			var chunk struct{ Result struct{ Blob []byte } }
			if err := chunks.Decode(&chunk); err != nil {
				return err
			}
			if _, err := to.Write(chunk.Result.Blob); err != nil {
				return err
			}
		}
		return nil
	})
}

// Keys implements Datastore.
func (k *Kubernetes) Keys(ctx context.Context, prefix string) (map[string][]byte, error) {
	k.running.RLock()
	defer k.running.RUnlock()
	var reply struct{ KVs []etcdKey }
	wanted := etcdRange{Key: []byte(max(prefix, "\x00")), End: []byte(prefix + "\xff")}
	err := k.callEtcd(ctx, "kv/range", wanted, func(d *json.Decoder) error { return d.Decode(&reply) })
	keys := map[string][]byte{}
	for _, pair := range reply.KVs {
		keys[string(pair.Key)] = pair.Value
	}
	return keys, err
}

func (k *Kubernetes) set(ctx context.Context, key string, value []byte) error {
	k.running.RLock()
	defer k.running.RUnlock()
	if value == nil {
		return k.callEtcd(ctx, "kv/deleterange", etcdRange{Key: []byte(key)}, nil)
	}
	return k.callEtcd(ctx, "kv/put", etcdKey{[]byte(key), value}, nil)
}

func (k *Kubernetes) restore(snapshot []byte, skipHash bool) error {
	program := restoreProgram()
	if program == "" {
		// setup-envtest brings etcd without its tools.
		keys, _, err := ReadSnapshot(snapshot, skipHash)
		if err != nil {
			return err
		}
		return k.replace(keys)
	}
	file, restored := filepath.Join(k.dir, "restored.db"), filepath.Join(k.dir, "restored")
	defer os.Remove(file)
	if err := errors.Join(os.RemoveAll(restored), os.WriteFile(file, snapshot, 0o600)); err != nil {
		return err
	}
	peer := k.etcdURL("2380")
	command := exec.CommandContext(k.life, program, "snapshot", "restore", file, "--data-dir="+restored,
		"--initial-advertise-peer-urls="+peer, "--initial-cluster=default="+peer,
		fmt.Sprint("--skip-hash-check=", skipHash))
	command.Env = []string{}
	if output, err := command.CombinedOutput(); err != nil {
		_, reason, _ := bytes.Cut(output, []byte("Error: "))
		return fmt.Errorf("%s: %w: %s", filepath.Base(program), err, bytes.TrimSpace(reason))
	}
	return k.restart(nil, func(data string) error { return os.Rename(restored, data) })
}

// restoreProgram finds the tool that came with etcd, or returns "".
func restoreProgram() string {
	etcd, _ := exec.LookPath("etcd")
	etcd, _ = filepath.EvalSymlinks(etcd)
	for _, name := range []string{"etcdutl", "etcdctl"} {
		if program, err := exec.LookPath(filepath.Join(filepath.Dir(etcd), name)); err == nil {
			return program
		}
	}
	return ""
}

func (k *Kubernetes) replace(keys map[string][]byte) error {
	return k.restart(keys, func(string) error { return nil })
}

// restart starts all servers anew, on the data that fill leaves in etcd's folder, and on these keys.
func (k *Kubernetes) restart(keys map[string][]byte, fill func(data string) error) error {
	k.running.Lock()
	defer k.running.Unlock()
	k.kill()
	data := filepath.Join(k.dir, etcdFolder)
	if err := errors.Join(k.life.Err(), os.RemoveAll(data), fill(data)); err != nil {
		return err
	}
	return k.start(k.life, keys)
}
