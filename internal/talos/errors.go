package talos

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// recognised is a part of a node's words, and ours for it.
type recognised struct{ part, reason string }

func recognise(words string, among []recognised) (reason string, found bool) {
	for _, known := range among {
		if strings.Contains(words, known.part) {
			return known.reason, true
		}
	}
	return "", false
}

// reasons are the parts of a node's replies that we recognise, and our words for them.
var reasons = []recognised{
	{
		"can't be applied in immediate mode",
		"the node says that this change needs a reboot, which the plan did not foresee",
	},
	{"not registered", "its Talos does not know one of the config's document kinds"},
	{"unknown keys found", "its Talos does not know one of the config's keys"},
	{"etcd data directory is not empty", "its etcd already holds data"},
	{"input/output error", "its disk gives an I/O error"},
	{"no space left", "its disk is full"},
	{"time is not in sync", "its clock is not in sync yet"},
	{"bootstrap is not available yet", "it is not ready for a bootstrap yet"},
	{"etcd member count", "etcd has too few members"},
	{"to perform an upgrade", "its Talos upgrades no control plane while a member of etcd is not healthy"},
	{"not found", "something that the request names was not found"},
	{"connection refused", "connection refused"},
	{"no route to host", "no route to host"},
	{"no such host", "no such host"},
	{"expired certificate", "it takes our certificate for expired; check its clock"},
}

var meanings = map[codes.Code]string{
	codes.Unavailable:      "the connection failed",
	codes.DeadlineExceeded: "no answer in time",
	codes.Canceled:         "the connection was closed",
	codes.InvalidArgument: "the node rejects the request as invalid; talosctl apply-config --dry-run shows why, " +
		"secrets included",
	codes.PermissionDenied:   "not authorized",
	codes.FailedPrecondition: "the node is not in a state to do that",
	codes.Unimplemented:      "the node does not offer that",
}

// replyError is a failed call without the node's own words, which may quote its config.
type replyError struct {
	call, reason string
	code         codes.Code
}

func (e *replyError) Error() string { return e.call + ": " + e.reason }

// failed must wrap every error that comes from a node.
func failed(call string, err error) error {
	if err == nil {
		return nil
	}
	code := status.Code(err)
	if errors.Is(err, context.DeadlineExceeded) || errors.Is(err, context.Canceled) {
		code = status.FromContextError(err).Code()
	}
	if reason, found := recognise(err.Error(), reasons); found {
		return &replyError{call, reason, code}
	}
	if meaning, ok := meanings[code]; ok {
		return &replyError{call, meaning, code}
	}
	return &replyError{call, fmt.Sprintf("the node answers with an error (%s); talosctl dmesg may say why", code), code}
}

func hasCode(err error, code codes.Code) bool {
	reply, ok := errors.AsType[*replyError](err)
	return ok && reply.code == code
}

// unanswered reports whether a call may or may not have arrived.
func unanswered(err error) bool {
	return hasCode(err, codes.Unavailable) || hasCode(err, codes.DeadlineExceeded) || hasCode(err, codes.Canceled)
}

func isMissingFile(err error) bool {
	return status.Code(err) == codes.NotFound || strings.Contains(err.Error(), "no such file or directory")
}
