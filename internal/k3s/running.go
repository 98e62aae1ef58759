package k3s

import (
	"encoding/json"
	"maps"
	"slices"

	"github.com/gitopsctl/gitopsctl/internal/k3s/k3sconf"
)

// runningVersion is the version of the process, which the file on disk may be ahead of.
func (p *proposal) runningVersion(o *observed) string {
	s := o.survey
	if s.open != nil {
		// The Node may lag, so the journal decides. A version that never came up is no reason
		// to refuse the way back, unless it may have changed the datastore.
		wantedOrWorks := s.facts.Version == o.version || s.problem() == ""
		if s.open.From == "" || s.open.sent(s.status) && wantedOrWorks || s.open.final(s) {
			return s.facts.Version
		}
		return s.open.From
	}
	if object := p.object(o); object != nil && object.Status.NodeInfo.KubeletVersion != "" {
		return object.Status.NodeInfo.KubeletVersion
	}
	return s.facts.Version
}

// pendingRestart says why K3s does not run on the files that it has, or "".
func (p *proposal) pendingRestart(o *observed) (why string, behindOurBack bool) {
	s := o.survey
	const changed = "its files changed after it started"
	switch {
	case s.restarts:
		return "", false
	case s.open != nil && (!s.open.sent(s.status) || s.stopped()):
		return "an interrupted run replaced its files", false
	case s.open != nil:
		return "", false
	case s.stopped():
		return "it is stopped", true
	case s.problem() != "":
		return "", false
	case s.last != nil && s.last.Started == bootOf(s.status):
		if s.last.Config != s.config.digest("") {
			return changed, true
		}
	case p.object(o) != nil:
		var words []string
		if json.Unmarshal([]byte(p.object(o).Annotations[argsAnnotation]), &words) != nil {
			return "", false
		}
		started := k3sconf.Settings{}
		started.MergeArgs(words)
		if !maps.EqualFunc(comparableArgs(started), comparableArgs(s.config.args), slices.Equal) {
			return changed, true
		}
	}
	return "", false
}
