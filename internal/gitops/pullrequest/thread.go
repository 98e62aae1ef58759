package pullrequest

import (
	"context"
	"errors"
	"fmt"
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

func marker(subject string) string { return fmt.Sprintf("<!-- gitopsctl %s -->", subject) }

// subjectOf returns the subject of one of our comments. The marker counts only on the last
// line, which a pull request's text never reaches, and only under our own name.
func (t *thread) subjectOf(c forge.Comment) string {
	body := strings.TrimSpace(c.Body)
	subject, marked := strings.CutPrefix(body[strings.LastIndexByte(body, '\n')+1:], "<!-- gitopsctl ")
	if !marked || !strings.EqualFold(c.Author, t.self) {
		return ""
	}
	return strings.TrimSuffix(subject, " -->")
}

// find returns our comment on a subject, or nil.
func (t *thread) find(subject string) *forge.Comment {
	for i, c := range t.comments {
		if t.subjectOf(c) == subject {
			return &t.comments[i]
		}
	}
	return nil
}

// say keeps one comment on a subject, so that saying something again never adds another.
func (t *thread) say(ctx context.Context, subject, text string) (err error) {
	if t.unsure {
		if err := t.refresh(ctx); err != nil {
			return err
		}
	}
	defer func() { t.unsure = err != nil }()
	body := strings.TrimSpace(text) + "\n\n" + marker(subject)
	if c := t.find(subject); c != nil {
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
