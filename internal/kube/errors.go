package kube

import (
	"errors"
	"io"
	"net"
	"net/http"
	"net/url"
	"regexp"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	utilnet "k8s.io/apimachinery/pkg/util/net"
)

// An API server tells these cases apart only in its words.
var storageFault = regexp.MustCompile(`etcdserver:|rpc error|context (deadline exceeded|canceled)|connection re|` +
	`apiserver is shutting down|an error on the server`)

const (
	webhookDown = "failed calling webhook"
	starting    = "not yet ready to handle request"
	// brokenReply is how the client library names any failure after the reply's headers.
	brokenReply = "error when reading response body"
)

// IsOutage reports whether an error says nothing about the request. Many mistakes in an object are
// a 500 too, so only some of those count.
func IsOutage(err error) bool {
	status, answered := errors.AsType[*apierrors.StatusError](err)
	if !answered {
		_, network := errors.AsType[net.Error](err)
		cutShort := errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, io.EOF) ||
			err != nil && strings.Contains(err.Error(), brokenReply)
		return network || cutShort || utilnet.IsHTTP2ConnectionLost(err) || utilnet.IsProbableEOF(err)
	}
	switch status.ErrStatus.Code {
	case http.StatusConflict, http.StatusTooManyRequests,
		http.StatusBadGateway, http.StatusServiceUnavailable, http.StatusGatewayTimeout:
		return true
	case http.StatusInternalServerError:
		return !IsWebhookDown(err) && storageFault.MatchString(err.Error())
	case http.StatusForbidden:
		return strings.Contains(err.Error(), starting)
	}
	return false
}

// Cause leaves out the request that met an error. Which one came first says nothing about an outage.
func Cause(err error) error {
	if request, ok := errors.AsType[*url.Error](err); ok {
		return request.Err
	}
	return err
}

// IsUnreachable reports whether a request found no API server to connect to.
func IsUnreachable(err error) bool {
	failed, ok := errors.AsType[*net.OpError](err)
	return ok && failed.Op == "dial" || utilnet.IsConnectionRefused(err)
}

// IsWebhookDown reports whether a request failed since an admission webhook does not answer.
func IsWebhookDown(err error) bool {
	return apierrors.IsInternalError(err) && strings.Contains(err.Error(), webhookDown)
}

// MayPass reports whether a request is worth sending again. Beside an outage, that is any failure
// of the server's own, such as a webhook whose pod was drained, and what a server says as it starts.
func MayPass(err error) bool {
	status, answered := errors.AsType[*apierrors.StatusError](err)
	if !answered || IsOutage(err) {
		return IsOutage(err)
	}
	details := status.ErrStatus.Details
	noNamespaceYet := apierrors.IsNotFound(err) && details != nil &&
		details.Kind == "namespaces" && details.Name == Namespace
	return noNamespaceYet || apierrors.IsUnauthorized(err) || status.ErrStatus.Code >= http.StatusInternalServerError
}
