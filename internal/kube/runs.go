package kube

import (
	"bytes"
	"compress/gzip"
	"context"
	"fmt"
	"io"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gitopsctl/gitopsctl/internal/plan"
)

const (
	runLabel   = "gitopsctl/run"
	runKey     = "run.json.gz"
	runVersion = 1
	maxRunText = 16 << 20
)

// StoredRun is a run as it is kept.
type StoredRun struct {
	Version int      `json:"version"`
	Run     plan.Run `json:"run"`
}

// DecodeRun reads a stored run.
func DecodeRun(data []byte) (stored StoredRun, _ error) {
	var text []byte
	reader, err := gzip.NewReader(bytes.NewReader(data))
	if err == nil {
		text, err = io.ReadAll(io.LimitReader(reader, maxRunText))
	}
	if err != nil {
		return stored, fmt.Errorf("%w: %w", ErrFormat, err)
	}
	return stored, DecodeStored(text, runVersion, &stored)
}

// Runs reads the runs that are kept, but for those of the known ones that have ended.
func (c *Client) Runs(ctx context.Context, known []plan.Run) (runs plan.Runs, _ error) {
	var ended []string
	for _, run := range known {
		if run.ID != "" && run.Result != plan.RunRunning {
			ended = append(ended, run.ID)
		}
	}
	selector := runLabel
	if len(ended) > 0 {
		selector += "," + runLabel + " notin (" + strings.Join(ended, ",") + ")"
	}
	list, err := c.Typed.CoreV1().Secrets(Namespace).List(ctx, metav1.ListOptions{LabelSelector: selector})
	if err != nil {
		return runs, err
	}
	for _, secret := range list.Items {
		if stored, err := DecodeRun(secret.Data[runKey]); err != nil {
			runs.Skipped = append(runs.Skipped, fmt.Sprintf("the Secret %s/%s: %v", Namespace, secret.Name, err))
		} else {
			runs.List = append(runs.List, stored.Run)
		}
	}
	slices.SortFunc(runs.List, func(a, b plan.Run) int { return b.Started.Compare(a.Started) })
	return runs, nil
}
