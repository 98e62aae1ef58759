package forge

import (
	"errors"
	"iter"
	"time"
)

// collect reads every page of a list.
func collect[T, U any](convert func(T) U, list iter.Seq2[T, error]) ([]U, error) {
	var all []U
	for item, err := range list {
		if err != nil {
			return nil, err
		}
		all = append(all, convert(item))
	}
	return all, nil
}

// newestUntil reads a list that is sorted by last update, and asks for no page past since.
func newestUntil[T any](since time.Time, convert func(T) PullRequest, list iter.Seq2[T, error]) ([]PullRequest, error) {
	var all []PullRequest
	for item, err := range list {
		if err != nil {
			return nil, err
		}
		pr := convert(item)
		if pr.Updated.Before(since) {
			break
		}
		all = append(all, pr)
	}
	return all, nil
}

// mergedAs picks, from the pull requests that contain a commit, the one whose merge produced it.
func mergedAs(commit string, containing []PullRequest) (PullRequest, error) {
	for _, pr := range containing {
		if pr.State == Merged && pr.MergeCommit == commit {
			return pr, nil
		}
	}
	return PullRequest{}, ErrNotFound
}

// found turns the error of a look-up into its answer.
func found(err error) (bool, error) {
	if errors.Is(err, ErrNotFound) {
		return false, nil
	}
	return err == nil, err
}
