package talosdoc

import (
	"strings"
	"unicode"
)

// Main is the kind of the main document, which holds "machine" and "cluster" and names no kind.
const Main = ""

// Any stands in a Path for any key of a mapping, and for an item of a list.
const Any = "*"

// Path names a kind ("LinkConfig"), a field of one ("LinkConfig.mtu") or a field of the main document
// ("machine.install.disk"). Paths are written in source code. None is ever made from a config's own keys, which may
// hold dots and secrets.
type Path string

// Split returns the kind of a path's document, and the keys within it.
func (p Path) Split() (kind string, keys []string) {
	keys = strings.Split(string(p), ".")
	if p != "" && unicode.IsUpper(rune(p[0])) {
		return keys[0], keys[1:]
	}
	return Main, keys
}

// Row is what we know of a kind or a field.
type Row struct {
	Path Path
	// Rules hold for all that lies under the path too, unless a longer path says otherwise.
	Rules

	// Since is the first minor of Talos v1 that accepts a kind, or a field of the main document. It is 0 for those
	// older than we manage.
	Since int
	// ControlPlaneOnly marks a kind that a worker refuses.
	ControlPlaneOnly bool
	// ListsSince is the first minor that accepts a list as one of the field's values.
	ListsSince int
	// SupersededBy is the field of a newer document that says the same, and counts if both are set.
	SupersededBy Path

	Secret Secrecy
	// Guard blocks a change.
	Guard *Guard
	// Key is the dotted field that names each item of a list. Selector describes an item that lacks it.
	Key, Selector string

	// LiveItem is the one item of a list that a later Talos follows without a reboot.
	LiveItem LiveItem

	// Holds says what the value is. In a kind's row it speaks of the document's name.
	Holds Content
	// Restarts is the Kubernetes component that runs this image.
	Restarts string
	// Disabled is the switch that keeps this image from running.
	Disabled Path

	// From lists the fields of the spec that are rendered here. Those of a node start with "node.". To one that ends
	// in a dot, the rest of the path is added.
	From string

	kind string
	keys []string
}

// LiveItem names an item by its Key, and gives its own Rules.LiveSince.
type LiveItem struct {
	Name  string
	Since int
}

// Kind returns the kind of the row's document.
func (r *Row) Kind() string { return r.kind }

// Keys returns the row's path within its document.
func (r *Row) Keys() []string { return r.keys }

// Rules say what a change does.
type Rules struct {
	Effect Effect
	// BeforeUpgrade marks what an upgrade pulls and installs with, which it takes from the active config.
	BeforeUpgrade bool
	// WithUpgrade marks what a new Talos may need to finish its first boot.
	WithUpgrade bool
	// LiveSince is the first minor that follows a change at once, and of which the note is no longer true.
	LiveSince int
	// OnceOpen limits the effect to a volume that is encrypted before and after. A new one is opened at once.
	OnceOpen bool
	// Note is shown with a change that does less than it seems to.
	Note string
	// AddsAtOnce keeps the note from an addition.
	AddsAtOnce bool
	// NewAtOnce makes a document that was not there before live, whatever the effect of a later change is.
	NewAtOnce bool
	// IdleWhenOff makes a change live if the document turns nothing on, before or after.
	IdleWhenOff bool
}

// Effect is what it takes for a change to hold. The zero value leaves it to a shorter path.
type Effect int

const (
	// Live is applied at once.
	Live Effect = iota + 1
	// Trial is applied at once and can cut the node off, so it is tried first.
	Trial
	// Sync is stored at once, and reaches Kubernetes when Talos's own manifests are synced.
	Sync
	// Reboot is refused without a reboot by Talos 1.11 to 1.13. Later versions leave it to the client to know.
	Reboot
	// AtBoot is accepted without a reboot, and does nothing until one.
	AtBoot
)

// Secrecy says how much of a field is masked. Fields with names such as password and privateKey need no row.
type Secrecy int

const (
	// Whole masks all that is in and under the field.
	Whole Secrecy = iota + 1
	// Variables masks an environment, but for the variables that are known to be harmless.
	Variables
)

// Guard is a blocker, raised by a change to any of the fields that name it.
type Guard struct {
	// Blocker is what --allow takes.
	Blocker, Hint string
	// Secret is true for the keys and tokens that hold a cluster together. The other fields are for plain settings.
	Secret bool
	// What is the setting in the operator's words, and Default its value when the config has none.
	What, Default string
	// Synonyms maps older spellings of a value to today's.
	Synonyms map[string]string
}

// Content is a sort of value that some reader looks for wherever it is.
type Content int

const (
	// Image is the name of a container image.
	Image Content = iota + 1
	// Pod is a Pod object.
	Pod
	// ManifestURL is the URL of a manifest that the node downloads.
	ManifestURL
	// InlineManifests is a list of manifests, each with a name and its contents.
	InlineManifests
	// Manifest is the text of one manifest.
	Manifest
	// Encryption is a volume's encryption, with its keys.
	Encryption
	// WorkloadVolume is the name of a volume that is there for pods.
	WorkloadVolume
	// UsedLink is the name of a link that has to exist.
	UsedLink
	// NewLink is the name of a link, or of an alias, that the config creates.
	NewLink
	// NewLinkSettings make Talos create, or leave alone, the link that they belong to.
	NewLinkSettings
)
