package kube

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"
	"time"

	"github.com/gitopsctl/gitopsctl/internal/plan"
	"github.com/gitopsctl/gitopsctl/internal/plan/runlog"
)

const (
	runVersion = 1
	// maxRunSize bounds a run as it is stored, and maxRunText what that unpacks to.
	maxRunSize = 256 << 10
	maxRunText = 8 << 20
)

// StoredRun is a run as it is kept: JSON, compressed with gzip.
type StoredRun struct {
	Version int `json:"version"`
	// Holder is the run's name in the Lease, which tells whether it still lives.
	Holder string   `json:"holder,omitempty"`
	Run    plan.Run `json:"run"`
}

// compressors are large, and a run is written many times.
var compressors = sync.Pool{New: func() any { return gzip.NewWriter(nil) }}

// Encode gives up detail until the run fits. Its steps' outcomes and its first failure's report go last.
func (s StoredRun) Encode() ([]byte, error) {
	s.Version, s.Run = runVersion, runlog.Trimmed(s.Run)
	compressor := compressors.Get().(*gzip.Writer)
	defer compressors.Put(compressor)
	for _, shrink := range []func(*plan.Run){func(*plan.Run) {}, dropLaterLogs, dropStepDetails, dropReports} {
		shrink(&s.Run)
		text, err := json.Marshal(s)
		if err != nil {
			return nil, err
		}
		var packed bytes.Buffer
		compressor.Reset(&packed)
		if _, err := compressor.Write(text); errors.Join(err, compressor.Close()) != nil {
			return nil, errors.New("cannot compress the run's record")
		}
		if packed.Len() <= maxRunSize && len(text) <= maxRunText {
			return packed.Bytes(), nil
		}
	}
	return nil, errors.New("the run's record is too large")
}

func dropLaterLogs(run *plan.Run) {
	if len(run.Failures) > 1 {
		run.Failures = slices.Concat(run.Failures[:1], plan.WithoutLogs(run.Failures[1:min(len(run.Failures), 10)]))
	}
}

func dropStepDetails(run *plan.Run) {
	run.Steps = slices.Clone(run.Steps)
	for i := range run.Steps {
		if step := &run.Steps[i]; step.Outcome == plan.Done || step.Outcome == plan.NotReached {
			step.Summary, step.Started, step.Finished = "", time.Time{}, time.Time{}
		}
	}
}

func dropReports(run *plan.Run) { run.Failures = nil }

// DecodeRun reads a stored run.
func DecodeRun(data []byte) (stored StoredRun, _ error) {
	var text []byte
	reader, err := gzip.NewReader(bytes.NewReader(data))
	if err == nil {
		text, err = io.ReadAll(io.LimitReader(reader, maxRunText+1))
	}
	if err != nil {
		return stored, fmt.Errorf("%w: %w", ErrFormat, err)
	}
	if err := DecodeStored(text, runVersion, &stored); err != nil {
		return stored, err
	}
	if !runlog.IsID(stored.Run.ID) || stored.Run.Started.IsZero() {
		return stored, fmt.Errorf("%w: it holds no run", ErrFormat)
	}
	return stored, nil
}
