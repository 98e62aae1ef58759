package parallel

import (
	"errors"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

func explode() { panic("hunter2") }

func TestAPanicReachesTheCallerWithoutItsValue(t *testing.T) {
	var finished atomic.Int32
	err := Try(func() error {
		Read([]int{0, 1, 2}, func(outer int) []int {
			return Read([]int{0, 1}, func(inner int) int {
				if outer == 1 && inner == 1 {
					explode()
				}
				return int(finished.Add(1))
			})
		})
		return nil
	})
	p, ok := errors.AsType[*Panic](err)
	if !ok || !strings.Contains(p.Stack, "parallel.explode") || strings.Contains(p.Error()+p.Stack, "hunter2") {
		t.Fatalf("got %#v", err)
	}
	if finished.Load() != 5 {
		t.Errorf("%d of the 5 other calls finished", finished.Load())
	}
}

func TestMapKeepsTheOrderAndTheLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		started := time.Now()
		got := Map(2, []int{1, 2, 3, 4, 5}, func(n int) int {
			time.Sleep(time.Second)
			return n * n
		})
		if rounds := time.Since(started) / time.Second; !slices.Equal(got, []int{1, 4, 9, 16, 25}) || rounds != 3 {
			t.Errorf("got %v in %d rounds", got, rounds)
		}
	})
}

func TestEachReturnsTheFirstItemsError(t *testing.T) {
	first, second := errors.New("first"), errors.New("second")
	if err := Each(3, []error{nil, first, second}, func(err error) error { return err }); !errors.Is(err, first) {
		t.Errorf("got %v", err)
	}
}
