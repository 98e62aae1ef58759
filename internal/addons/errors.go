package addons

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/gitopsctl/gitopsctl/internal/kube"
	"github.com/gitopsctl/gitopsctl/internal/objects"
)

// isOutage reports whether an error says nothing about the request, so that it may be sent again.
func isOutage(err error) bool {
	status, answered := errors.AsType[*apierrors.StatusError](err)
	if !answered {
		_, network := errors.AsType[net.Error](err)
		return network || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, io.EOF)
	}
	switch status.ErrStatus.Code {
	case http.StatusConflict, http.StatusTooManyRequests, http.StatusBadGateway, http.StatusServiceUnavailable, http.StatusGatewayTimeout:
		return true
	case http.StatusInternalServerError:
		// A field that the schema lacks is a 500 too.
		return !isWebhookDown(err) && !strings.Contains(err.Error(), "failed to create typed")
	}
	return false
}

func isWebhookDown(err error) bool {
	return apierrors.IsInternalError(err) && strings.Contains(err.Error(), "failed calling webhook")
}

// refusal words the API server's objection to an object. Of a Secret, it would quote the data.
func refusal(ref kube.Object, err error) string {
	status, answered := errors.AsType[*apierrors.StatusError](err)
	if !answered || !objects.Is(ref, objects.Secret) || apierrors.IsNotFound(err) {
		return fmt.Sprintf("%s: %v", objects.Name(ref), err)
	}
	text := fmt.Sprintf("%s: refused with status %d", objects.Name(ref), status.ErrStatus.Code)
	if details := status.ErrStatus.Details; details != nil {
		for _, cause := range details.Causes {
			if cause.Field != "" {
				text += fmt.Sprintf("; %s: %s", cause.Field, cause.Type)
			}
		}
	}
	return text
}

// few joins the first items of a list, and counts the rest.
func few(items []string, separator string) string {
	const shown = 3
	if len(items) <= shown {
		return strings.Join(items, separator)
	}
	return fmt.Sprintf("%s%sand %d more", strings.Join(items[:shown], separator), separator, len(items)-shown)
}
