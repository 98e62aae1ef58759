package sim

import (
	"encoding/json"
	"io"
	"slices"
	"sync"
	"time"
)

// The events that both distributions record. Each may add its own.
const (
	EventConfigure  = "configure"
	EventReboot     = "reboot"
	EventDown       = "down"
	EventUp         = "up"
	EventUpgrade    = "upgrade"
	EventBootstrap  = "bootstrap"
	EventReset      = "reset"
	EventRestart    = "restart"
	EventRollback   = "rollback"
	EventSnapshot   = "snapshot"
	EventEtcdJoin   = "etcd-join"
	EventEtcdRemove = "etcd-remove"
	EventQuorumLost = "quorum-lost"
	EventFault      = "fault"

	EventDataErased   = "data-erased"
	EventDataRestored = "data-restored"
)

// Event is a write that a node received, or a state that it entered.
type Event struct {
	Cluster string    `json:"cluster"`
	Node    string    `json:"node"`
	Event   string    `json:"event"`
	Detail  string    `json:"detail,omitempty"`
	Time    time.Time `json:"time"`
}

// History is events in the order in which they happened.
type History []Event

// Nodes returns the node of each event of that name.
func (h History) Nodes(event string) []string {
	var nodes []string
	for _, e := range h {
		if e.Event == event {
			nodes = append(nodes, e.Node)
		}
	}
	return nodes
}

// Count returns the number of events of that name.
func (h History) Count(event string) int {
	return len(h.Nodes(event))
}

// MostDown returns the largest number of nodes that were down at once.
func (h History) MostDown() int {
	down, most := map[[2]string]bool{}, 0
	for _, e := range h {
		switch e.Event {
		case EventDown:
			down[[2]string{e.Cluster, e.Node}] = true
		case EventUp:
			delete(down, [2]string{e.Cluster, e.Node})
		}
		most = max(most, len(down))
	}
	return most
}

// Down returns the nodes that went down, and have not come up since.
func (h History) Down() (nodes []string) {
	for _, e := range h {
		if e.Event == EventDown || e.Event == EventUp {
			nodes = slices.DeleteFunc(nodes, func(node string) bool { return node == e.Node })
		}
		if e.Event == EventDown {
			nodes = append(nodes, e.Node)
		}
	}
	return nodes
}

func (h History) String() string {
	var text []byte
	for _, e := range h {
		text = append(text, e.Time.Format("15:04:05.000 ")+e.Cluster+"/"+e.Node+" "+e.Event+" "+e.Detail+"\n"...)
	}
	return string(text)
}

// Events collects a lab's history. Its zero value keeps it in memory only.
type Events struct {
	// Log, if set, gets each event as a line of JSON.
	Log io.Writer

	mu      sync.Mutex
	history History
	onEach  func(Event)
}

// OnEach has look called as each further event happens. Its machine is locked meanwhile, and so are the events.
func (e *Events) OnEach(look func(Event)) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.onEach = look
}

func (e *Events) record(event Event) {
	e.mu.Lock()
	defer e.mu.Unlock()
	event.Time = time.Now().UTC()
	e.history = append(e.history, event)
	if e.onEach != nil {
		e.onEach(event)
	}
	if e.Log != nil {
		_ = json.NewEncoder(e.Log).Encode(event)
	}
}

// All returns the history so far.
func (e *Events) All() History {
	e.mu.Lock()
	defer e.mu.Unlock()
	return slices.Clone(e.history)
}

// FromNow returns a function that returns whatever has happened since this call.
func (e *Events) FromNow() func() History {
	start := len(e.All())
	return func() History { return e.All()[start:] }
}
