// Package web serves the controller's read-only status page, and the same data as JSON.
// It reads a status.Source, and touches no file and no cluster.
package web

import (
	"bytes"
	"embed"
	"encoding/json"
	"html/template"
	"net/http"
	"net/url"
	"sync"

	"github.com/gitopsctl/gitopsctl/internal/gitops/status"
	"github.com/gitopsctl/gitopsctl/internal/plan"
	"github.com/gitopsctl/gitopsctl/internal/plan/report"
)

//go:embed assets templates
var files embed.FS

// The pages are parsed on first use, so that other commands do not pay for them.
var pages = sync.OnceValue(func() *template.Template {
	return template.Must(template.New("").Funcs(functions).ParseFS(files, "templates/*.html"))
})

// contentPolicy allows our own files and nothing else: no inline script, no other host, no frame.
const contentPolicy = "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; " +
	"connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"

// Handler serves the pages. It does no authentication. All links are relative, so it also
// works under a path prefix.
func Handler(source status.Source) http.Handler {
	s := server{source}
	mux := http.NewServeMux()
	mux.HandleFunc("GET /{$}", s.fleetPage)
	mux.HandleFunc("GET /clusters/{name}", s.clusterPage)
	mux.HandleFunc("GET /api/fleet", s.fleetJSON)
	mux.HandleFunc("GET /api/clusters/{name}", s.clusterJSON)
	mux.Handle("GET /assets/{file}", http.FileServerFS(files))
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Security-Policy", contentPolicy)
		w.Header().Set("X-Content-Type-Options", "nosniff")
		w.Header().Set("Referrer-Policy", "no-referrer")
		w.Header().Set("Cache-Control", "no-store")
		mux.ServeHTTP(w, r)
	})
}

type server struct{ source status.Source }

// page is what a template sees.
type page struct {
	Title string
	// Root leads from the page to the fleet's, and JSON from there to the page's data.
	Root, JSON string
	Fleet      status.Fleet
	// Clusters and Tally are for the fleet's page, and the rest for a cluster's.
	Clusters []cluster
	Tally    []badge
	Cluster  cluster
	Runs     []run
}

// fleet returns a copy of the fleet, in which each cluster has its failures.
func (s server) fleet() status.Fleet {
	fleet := s.source.Fleet()
	fleet.Clusters = append([]status.Cluster{}, fleet.Clusters...)
	for i, c := range fleet.Clusters {
		fleet.Clusters[i] = c.Explained(s.source.Runs)
	}
	return fleet
}

// cluster returns a cluster with its failures, and its past runs.
func (s server) cluster(name string) (_ status.Cluster, _ []plan.Run, known bool) {
	c, known := s.source.Cluster(name)
	if !known {
		return c, nil, false
	}
	runs := append([]plan.Run{}, s.source.Runs(name)...)
	return c.Explained(func(string) []plan.Run { return runs }), runs, true
}

func (s server) fleetPage(w http.ResponseWriter, _ *http.Request) {
	p := page{Title: "Fleet", Root: "./", JSON: "api/fleet", Fleet: s.fleet()}
	p.Clusters = needsALookFirst(p.Fleet)
	p.Tally = tally(p.Clusters)
	show(w, http.StatusOK, "fleet.html", p)
}

func (s server) clusterPage(w http.ResponseWriter, r *http.Request) {
	name := r.PathValue("name")
	p := page{Title: name, Root: "../", JSON: "api/fleet", Fleet: s.source.Fleet()}
	c, runs, known := s.cluster(name)
	if !known {
		show(w, http.StatusNotFound, "missing.html", p)
		return
	}
	p.JSON = "api/clusters/" + url.PathEscape(name)
	p.Cluster, p.Runs = cluster{c, p.Fleet.FetchFailing}, latestFirst(c.Rollout, runs)
	show(w, http.StatusOK, "cluster.html", p)
}

func show(w http.ResponseWriter, code int, name string, p page) {
	var body bytes.Buffer
	if err := pages().ExecuteTemplate(&body, name, p); err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	w.WriteHeader(code)
	_, _ = body.WriteTo(w) // A client that has left needs no answer.
}

func (s server) fleetJSON(w http.ResponseWriter, _ *http.Request) {
	fleet := s.fleet()
	fleet.FormatVersion = status.FormatVersion
	for i := range fleet.Clusters {
		fleet.Clusters[i].Plan = report.ForJSON(fleet.Clusters[i].Plan)
	}
	answer(w, http.StatusOK, fleet)
}

func (s server) clusterJSON(w http.ResponseWriter, r *http.Request) {
	cluster, runs, known := s.cluster(r.PathValue("name"))
	if !known {
		answer(w, http.StatusNotFound, map[string]string{"error": "no such cluster"})
		return
	}
	cluster.Plan = report.ForJSON(cluster.Plan)
	answer(w, http.StatusOK, struct {
		FormatVersion int `json:"formatVersion"`
		status.Cluster
		Runs []plan.Run `json:"runs"`
	}{status.FormatVersion, cluster, runs})
}

func answer(w http.ResponseWriter, code int, value any) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(code)
	_ = json.NewEncoder(w).Encode(value) // A client that has left needs no answer.
}
