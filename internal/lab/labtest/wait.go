package labtest

import (
	"testing"
	"time"
)

// Patience is how long a test waits for a condition. It is meant for a busy machine.
const Patience = 2 * time.Minute

// Eventually polls the condition until it holds, and fails the test if it never does.
func Eventually(t testing.TB, what string, condition func() bool) {
	t.Helper()
	for deadline := time.Now().Add(Patience); !condition(); time.Sleep(50 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("waited %s in vain for %s", Patience, what)
		}
	}
}
