package pullrequest

import (
	"bytes"
	"cmp"
	"compress/flate"
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"io"
	"slices"
	"strings"

	"github.com/gitopsctl/gitopsctl/internal/gitops/forge"
)

// thread is a pull request's conversation, as last read.
type thread struct {
	forge    forge.Forge
	self     string
	number   int
	comments []forge.Comment
	// unsure is set by a failed write, which may have been carried out all the same.
	unsure bool
}

func (s *Service) readThread(ctx context.Context, number int) (*thread, error) {
	t := &thread{forge: s.forge, self: s.self, number: number}
	return t, t.refresh(ctx)
}

func (t *thread) refresh(ctx context.Context) error {
	comments, err := t.forge.Comments(ctx, t.number)
	if err == nil {
		t.comments, t.unsure = comments, false
	}
	return err
}

// last returns the ID of the newest comment.
func (t *thread) last() int64 {
	var id int64
	for _, c := range t.comments {
		id = max(id, c.ID)
	}
	return id
}

// room is what a comment may hold, less our heading and marker.
func (t *thread) room() int { return t.forge.CommentLimit() - 2048 }

// A marker is the hidden last line of each of our comments: <!-- gitopsctl SUBJECT | NOTE -->.
// The note is data for a later process. It may be missing, as it is from all comments of the first release.
const markerStart, noteStart, markerEnd = "<!-- gitopsctl ", " | ", " -->"

func marker(subject, note string) string {
	if note != "" {
		subject += noteStart + note
	}
	return markerStart + subject + markerEnd
}

// maxUnpacked bounds what a note may inflate to.
const maxUnpacked = 4 << 20

// pack returns plain data as JSON, deflated and in base64: a forge looks for mentions and references even in a marker.
func pack(data any) string {
	var packed bytes.Buffer
	// None of these fails on plain data and a buffer.
	w, _ := flate.NewWriter(&packed, flate.DefaultCompression)
	_ = json.NewEncoder(w).Encode(data)
	_ = w.Close()
	return base64.StdEncoding.EncodeToString(packed.Bytes())
}

// unpack is the reverse of pack, and is false for a note that is damaged.
func unpack(text string, into any) bool {
	packed := base64.NewDecoder(base64.StdEncoding, strings.NewReader(text))
	return json.NewDecoder(io.LimitReader(flate.NewReader(packed), maxUnpacked)).Decode(into) == nil
}

// markerOf reads the marker of one of our comments. It counts only on the last line, which a
// pull request's text never reaches, and only under our own name.
func (t *thread) markerOf(c forge.Comment) (subject, note string) {
	body := strings.TrimSpace(c.Body)
	content, marked := strings.CutPrefix(body[strings.LastIndexByte(body, '\n')+1:], markerStart)
	if !marked || !strings.EqualFold(c.Author, t.self) {
		return "", ""
	}
	subject, note, _ = strings.Cut(strings.TrimSuffix(content, markerEnd), noteStart)
	return subject, note
}

// has reports whether one of our comments has a marker that matches.
func (t *thread) has(matches func(subject, note string) bool) bool {
	return slices.ContainsFunc(t.comments, func(c forge.Comment) bool { return matches(t.markerOf(c)) })
}

// find returns our comment on a subject, or nil.
func (t *thread) find(subject string) *forge.Comment {
	for i, c := range t.comments {
		if its, _ := t.markerOf(c); its == subject {
			return &t.comments[i]
		}
	}
	return nil
}

// reply answers a command that has applied nothing.
func (t *thread) reply(ctx context.Context, to postedCommand, text string) error {
	return t.say(ctx, to.subject(), appliedNothing, text)
}

// say keeps one comment on a subject, so that saying something again never adds another.
func (t *thread) say(ctx context.Context, subject, note, text string) error {
	return t.sayInPlaceOf(ctx, subject, subject, note, text)
}

// sayInPlaceOf takes over the comment on a former subject, unless the subject has one already.
func (t *thread) sayInPlaceOf(ctx context.Context, former, subject, note, text string) (err error) {
	if t.unsure {
		if err := t.refresh(ctx); err != nil {
			return err
		}
	}
	defer func() { t.unsure = err != nil }()
	body := strings.TrimSpace(text) + "\n\n" + marker(subject, note)
	if c := cmp.Or(t.find(subject), t.find(former)); c != nil {
		if c.Body == body {
			return nil
		}
		c.Body = body
		if err := t.forge.EditComment(ctx, t.number, c.ID, body); !errors.Is(err, forge.ErrNotFound) {
			return err
		}
		c.Body = "" // Someone deleted it.
	}
	id, err := t.forge.CreateComment(ctx, t.number, body)
	if err == nil {
		t.comments = append(t.comments, forge.Comment{ID: id, Author: t.self, Body: body})
	}
	return err
}
