package lab

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"path"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/gitopsctl/gitopsctl/internal/lab/sim"
)

// Web is the lab's share of the internet: release files, an image factory, and the way in for faults.
type Web struct {
	URL string
	// Mux takes more routes. The lab's specs map https://github.com/ to /files/github.com/.
	Mux *http.ServeMux

	lab        *Lab
	schematics sync.Map
}

func (l *Lab) startWeb(context.Context) error {
	listener, err := sim.Listen("127.0.0.1:0")
	if err != nil {
		return err
	}
	w := &Web{URL: "http://" + listener.Addr().String(), Mux: http.NewServeMux(), lab: l}
	w.Mux.Handle("GET /files/", http.StripPrefix("/files", http.FileServer(http.Dir(l.Path("files")))))
	w.Mux.HandleFunc("GET /files/"+GatewayReleases, w.serveGatewayAPI)
	w.Mux.HandleFunc("POST /schematics", w.registerSchematic)
	w.Mux.HandleFunc("POST /faults/{cluster}/{machine}/{fault}", w.injectFault)
	server := &http.Server{Handler: w.Mux, ReadHeaderTimeout: time.Minute}
	go func() { _ = server.Serve(listener) }()
	l.OnClose(func() { _ = server.Close() })
	l.Web = w
	return os.MkdirAll(l.Path("files"), 0o700)
}

// Publish serves a file, and returns its URL. A name such as "github.com/o/r/x.yaml" also
// answers for that address, through the spec's mirror.
func (w *Web) Publish(name string, content []byte) (string, error) {
	return w.URL + path.Join("/files", name), w.lab.WriteFile(path.Join("files", name), content)
}

func (w *Web) registerSchematic(response http.ResponseWriter, request *http.Request) {
	schematic, err := io.ReadAll(http.MaxBytesReader(response, request.Body, 1<<20))
	if err != nil {
		http.Error(response, err.Error(), http.StatusBadRequest)
		return
	}
	// The real factory encodes the schematic anew before it hashes it; this one expects that form.
	id := fmt.Sprintf("%x", sha256.Sum256(schematic))
	w.schematics.Store(id, schematic)
	response.Header().Set("Content-Type", "application/json")
	response.WriteHeader(http.StatusCreated)
	_ = json.NewEncoder(response).Encode(map[string]string{"id": id})
}

// Schematic returns a schematic that the factory has received.
func (w *Web) Schematic(id string) (schematic []byte, known bool) {
	if value, known := w.schematics.Load(id); known {
		return value.([]byte), true
	}
	return nil, false
}

func (w *Web) injectFault(response http.ResponseWriter, request *http.Request) {
	name := request.PathValue("cluster")
	err := fmt.Errorf("the lab has no cluster %q", name)
	if i := slices.IndexFunc(w.lab.Clusters, func(c *Cluster) bool { return c.Name == name }); i >= 0 {
		err = w.lab.Clusters[i].Inject(request.PathValue("machine"), sim.Fault(request.PathValue("fault")))
	}
	if err != nil {
		http.Error(response, err.Error(), http.StatusBadRequest)
	}
}

// SendFault injects a fault into the lab that another process runs in dir.
func SendFault(dir, cluster, machine string, fault sim.Fault) error {
	if _, err := os.Stat(path.Join(dir, "ready")); err != nil {
		return fmt.Errorf("no lab runs in %s", dir)
	}
	content, err := os.ReadFile(path.Join(dir, "lab.json"))
	if err != nil {
		return err
	}
	var inventory Inventory
	if err := json.Unmarshal(content, &inventory); err != nil {
		return fmt.Errorf("lab.json: %w", err)
	}
	address := fmt.Sprintf("%s/faults/%s/%s/%s",
		inventory.URL, url.PathEscape(cluster), url.PathEscape(machine), url.PathEscape(string(fault)))
	response, err := http.Post(address, "", nil)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		reason, _ := io.ReadAll(response.Body)
		return fmt.Errorf("%s", strings.TrimSpace(string(reason)))
	}
	return nil
}
