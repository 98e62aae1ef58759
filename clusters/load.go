package clusters

import (
	"cmp"
	"fmt"
	"io/fs"
	"maps"
	"path"
	"regexp"
	"slices"

	"github.com/gitopsctl/gitopsctl/internal/spec"
	"github.com/gitopsctl/gitopsctl/internal/yaml/yamltree"
)

const (
	clustersFolder = "clusters"
	specName       = "cluster.yaml"
)

// The limits of one cluster. yamlnode has those of one file.
const (
	maxNodes    = 10_000
	maxExtends  = 100
	maxProblems = 1_000
	// maxWork bounds all that is read and expanded, counted as yamltree's Size.
	maxWork = 256 << 20
)

// Options says how to load a spec.
type Options struct {
	// Offline decrypts nothing. Placeholders stand in, and change when the ciphertext does.
	Offline bool
	// Budget, if set, is asked for what the cluster will take to load, to render and to plan.
	Budget Budget
}

// Load reads clusters/folder/cluster.yaml and all that it names. Its error is Problems.
//
// The tree may be untrusted: no path leaves it, and nothing in it can name a program or a key service.
func Load(fsys fs.FS, folder string, opts Options) (*Cluster, error) {
	l := newLoader(fsys, folder, opts)
	c := l.load()
	if len(l.problems) == 0 && l.budget != nil {
		l.payForPlans(c)
	}
	if len(l.problems) > 0 {
		return nil, sorted(l.problems)
	}
	c.Files = slices.Sorted(maps.Keys(l.files))
	c.Sensitive = slices.Sorted(maps.Keys(l.sensitive))
	c.Placeholders, c.Recipients = l.placeholders, l.recipients
	c.Warnings = sorted(l.warnings)
	return c, nil
}

// Files returns the paths that a spec reads or looks for, even if it does not load. It decrypts nothing.
func Files(fsys fs.FS, folder string) []string { return FilesWithin(fsys, folder, nil) }

// FilesWithin is Files on a budget. If that refuses, the paths are those that were reached until then.
func FilesWithin(fsys fs.FS, folder string, budget Budget) []string {
	l := newLoader(fsys, folder, Options{Offline: true, Budget: budget})
	l.load()
	return slices.Sorted(maps.Keys(l.files))
}

func specPath(folder string) string {
	return path.Join(clustersFolder, folder, specName)
}

// loader is the state of one Load.
type loader struct {
	fsys    fs.FS
	folder  string
	offline bool
	decoder spec.Decoder

	files        map[string]bool
	sensitive    map[string]bool
	recipients   map[string][]string
	placeholders bool
	work         int
	// budget may be nil. refused is true once it has refused anything.
	budget  Budget
	refused bool

	variables variables
	// ciliumValues is the values files and the inline values, merged.
	ciliumValues *yamltree.Node
	// Nodes share most of their layers, so each of these is made once.
	sources    map[string]*source
	layers     map[string]*yamltree.Node
	patches    map[*yamltree.Node][]byte
	schematics map[*yamltree.Node]*Schematic

	problems, warnings map[Problem]bool
	// rejected holds the values that have a problem already, which explains any further one.
	rejected map[*yamltree.Node]bool
}

func newLoader(fsys fs.FS, folder string, opts Options) *loader {
	l := &loader{
		fsys: fsys, folder: folder, offline: opts.Offline, budget: opts.Budget,
		files: map[string]bool{}, sensitive: map[string]bool{}, recipients: map[string][]string{},
		sources: map[string]*source{}, layers: map[string]*yamltree.Node{},
		patches: map[*yamltree.Node][]byte{}, schematics: map[*yamltree.Node]*Schematic{},
		problems: map[Problem]bool{}, warnings: map[Problem]bool{}, rejected: map[*yamltree.Node]bool{},
	}
	l.decoder = spec.Decoder{
		Invalid:   func(at *yamltree.Node, message, hint string) { l.reject(at, hint, "%s", message) },
		Missing:   func(at *yamltree.Node, message, hint string) { l.fail(at, hint, "%s", message) },
		Misplaced: func(at *yamltree.Node, path string) { l.rejectSecret(at, shownHint, path) },
	}
	return l
}

var folderPattern = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]{0,99}$`)

// load returns a cluster that is whole only if there are no problems.
func (l *loader) load() *Cluster {
	if !folderPattern.MatchString(l.folder) {
		l.fail(&yamltree.Node{File: clustersFolder}, "use letters, digits, dots, dashes and underscores",
			"%.120q cannot be the folder of a cluster", l.folder)
		return nil
	}
	root := l.readSpec()
	if root == nil {
		return nil
	}
	l.chooseDistribution(root)
	l.defineVariables(root)

	wide := l.substitute(withoutNodes(root), nil)
	var file spec.File
	l.decoder.Decode(wide, "", &file)
	c := l.cluster(&file, wide)
	c.origin = l.origin(root, wide, l.nodes(c, root))
	l.checkNodes(c)
	l.checkSkew(c)
	l.network(c, &file)
	l.rollout(c, file.Rollout)
	return c
}

func (l *loader) chooseDistribution(root *yamltree.Node) {
	switch talos, k3s := root.Get("talos"), root.Get("k3s"); {
	case talos.IsSet() && k3s.IsSet():
		l.fail(k3s, "remove one, or set the inherited one to null", "a cluster has talos or k3s, not both")
	case talos.IsSet():
		l.decoder.Distribution = "talos"
	case k3s.IsSet():
		l.decoder.Distribution = "k3s"
	default:
		l.fail(root, "add talos: {version, contract, secrets} or k3s: {version, secrets}", "talos or k3s is required")
	}
}

// spend counts work against the limit, and reports whether to go on.
func (l *loader) spend(at *yamltree.Node, size int) bool {
	if l.work > maxWork || !l.pay(at, int64(size)*copiesOfWork, 0) {
		return false
	}
	if l.work += size; l.work > maxWork {
		const message = "with its files and variables expanded for every node, the spec is past the limit of %d MiB"
		l.problems[Problem{Position: positionOf(at), Message: fmt.Sprintf(message, maxWork>>20)}] = true
	}
	return l.work <= maxWork
}

// fail records a problem once, however many nodes share its cause.
func (l *loader) fail(at *yamltree.Node, hint, format string, args ...any) {
	l.report(at, Problem{Message: fmt.Sprintf(format, args...), Hint: hint})
}

func (l *loader) report(at *yamltree.Node, problem Problem) {
	// After a refusal, much seems to be missing.
	if !l.refused && !l.rejected[at] && !l.rejected[at.Original()] && len(l.problems) < maxProblems {
		problem.Position = positionOf(at)
		l.problems[problem] = true
	}
}

// reject is fail for a value that cannot be used, and silences what would follow from that.
func (l *loader) reject(at *yamltree.Node, hint, format string, args ...any) {
	l.fail(at, hint, format, args...)
	l.rejected[at] = true
}

const shownHint = "URLs, addresses and names are shown in plans and sent to other hosts; use vars instead"

func misplacedSecret(hint, place string) Problem {
	return Problem{Message: "a secret cannot be used in " + place, Hint: hint, MisplacedSecret: true}
}

// rejectSecret is reject for a secret in a place that may hold none.
func (l *loader) rejectSecret(at *yamltree.Node, hint, place string) {
	l.report(at, misplacedSecret(hint, place))
	l.rejected[at] = true
}

func (l *loader) warn(at *yamltree.Node, hint, format string, args ...any) {
	if len(l.warnings) < maxProblems {
		l.warnings[Problem{Position: positionOf(at), Message: fmt.Sprintf(format, args...), Hint: hint}] = true
	}
}

func sorted(problems map[Problem]bool) Problems {
	return slices.SortedFunc(maps.Keys(problems), func(a, b Problem) int {
		return cmp.Or(cmp.Compare(a.File, b.File), cmp.Compare(a.Line, b.Line), cmp.Compare(a.Message, b.Message),
			cmp.Compare(a.Hint, b.Hint))
	})
}
