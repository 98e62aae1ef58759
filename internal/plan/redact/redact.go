// Package redact finds secrets in text: by origin, for the values that we know or once applied,
// and by name or shape, for those that only a live cluster holds. It touches no file and no network.
package redact

import (
	"iter"
	"slices"
	"strings"
	"sync/atomic"
)

// Mask stands where a secret was.
const Mask = "[redacted]"

// Redactor knows a set of secret values. A nil Redactor knows none.
// It is safe for concurrent use.
type Redactor struct {
	forms   map[string]bool
	current *finder
	memory  atomic.Pointer[memory]
}

// New returns a Redactor for the values, in every encoding that they may be given.
func New(values ...string) *Redactor {
	r := &Redactor{forms: formSet(values)}
	r.current = &finder{
		bucket:  func(start uint64) uint64 { return start },
		lengths: map[uint64][]int{},
		has:     func(piece string) bool { return r.forms[piece] },
	}
	for form := range r.forms {
		r.current.expect(startOf(form), len(form))
	}
	return r
}

func formSet(values []string) map[string]bool {
	forms := map[string]bool{}
	for _, value := range values {
		for _, form := range formsOf(value) {
			forms[form] = true
		}
	}
	return forms
}

// secretsIn yields where each secret in the text starts and ends.
func (r *Redactor) secretsIn(text string) iter.Seq2[int, int] {
	return func(yield func(start, end int) bool) {
		if r != nil && r.current.find(text, yield) {
			r.recalled().retired.find(text, yield)
		}
	}
}

// Holds reports whether text contains one of the secrets.
func (r *Redactor) Holds(text string) bool {
	for range r.secretsIn(text) {
		return true
	}
	return false
}

// Splits reports whether parsing text into parts broke a secret up, so that Holds
// would no longer see it.
func (r *Redactor) Splits(text string, parts []string) bool {
	broken := map[string]bool{}
	for start, end := range r.secretsIn(text) {
		broken[text[start:end]] = true
	}
	for i := 0; i < len(parts) && len(broken) > 0; i++ {
		for start, end := range r.secretsIn(parts[i]) {
			delete(broken, parts[i][start:end])
		}
	}
	return len(broken) > 0
}

// Text replaces the secrets in text, and the credentials of any URL, with Mask.
func (r *Redactor) Text(text string) string { return r.mask(text, nil) }

// mask is Text, and hides the given parts too.
func (r *Redactor) mask(text string, parts []span) string {
	// Secrets may overlap, so all are found before any is replaced.
	for start, end := range r.secretsIn(text) {
		parts = append(parts, span{start, end})
	}
	slices.SortFunc(parts, func(a, b span) int { return a.start - b.start })
	var out strings.Builder
	done := 0
	for _, part := range parts {
		if part.start == part.end {
			continue
		}
		if part.start > done || done == 0 {
			out.WriteString(text[done:part.start] + Mask)
		}
		done = max(done, part.end)
	}
	return URLs(out.String() + text[done:])
}

// Error returns err with a redacted message. errors.Is and errors.As still see through it.
func (r *Redactor) Error(err error) error {
	if err == nil {
		return nil
	}
	if message := r.Text(err.Error()); message != err.Error() {
		return &redactedError{message: message, cause: err}
	}
	return err
}

type redactedError struct {
	message string
	cause   error
}

func (e *redactedError) Error() string { return e.message }
func (e *redactedError) Unwrap() error { return e.cause }
