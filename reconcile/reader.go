package reconcile

import (
	"context"
	"time"
)

// ReaderToken returns a token for the Kubernetes API that reads all but Secrets, and changes nothing. It is one of
// the ServiceAccount kube-system/gitopsctl-reader, which it makes if need be.
func (r *Reconciler) ReaderToken(ctx context.Context, life time.Duration) (token string, err error) {
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	client, err := r.distribution.Kubernetes(ctx)
	if err == nil {
		token, err = client.ReaderToken(ctx, life)
	}
	return token, r.redactor.Error(err)
}
