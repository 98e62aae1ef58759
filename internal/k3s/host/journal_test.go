package host

import (
	"context"
	"errors"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/gitopsctl/gitopsctl/internal/driver"
)

func TestAUnitsNameStaysOneArgumentOfJournalctl(t *testing.T) {
	m := newMock(t)
	m.write(t, "/bin/journalctl", "#!/bin/sh\nshift 4; printf '<%s>' \"$@\"")
	var got strings.Builder
	check(t, m.asRoot(t).Journal(t.Context(), "a b; $(echo c) *", -1, false, &got))
	if got.String() != "<--unit=a b; $(echo c) *><--lines=all>" {
		t.Errorf("journalctl got %s", &got)
	}
}

func TestFollowingLeavesNoProcess(t *testing.T) {
	m := newMock(t)
	m.write(t, "/bin/journalctl", "#!/bin/sh\necho $$; exec sleep 60")
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	var process *os.Process
	_ = m.asRoot(t).Journal(ctx, "k3s.service", 1, true, &driver.LineWriter{Line: func(line string) {
		id, _ := strconv.Atoi(line)
		process, _ = os.FindProcess(id)
		stop()
	}})
	for patience := 2000; process.Signal(syscall.Signal(0)) == nil; patience-- {
		if time.Sleep(10 * time.Millisecond); patience == 0 {
			t.Fatal("journalctl still runs")
		}
	}

	m.write(t, "/bin/journalctl", "#!/bin/sh\necho no journal >&2; exit 1")
	wantError(t, m.asRoot(t).Journal(t.Context(), "k3s.service", 1, true, &strings.Builder{}), "no journal")
}

func TestWhatK3sSaysStaysOutOfAnError(t *testing.T) {
	m := newMock(t)
	m.write(t, "/bin/systemctl", "#!/bin/sh\n")
	m.write(t, "/bin/k3s", "#!/bin/sh\nprintf 'level=fatal msg=MARKER' >&2; exit 3")
	h := m.asRoot(t)
	for _, err := range []error{
		h.SaveEtcd(t.Context(), EtcdSnapshot{Binary: "/bin/k3s"}, &strings.Builder{}),
		h.StoreAuthorities(t.Context(), Authorities{Binary: "/bin/k3s", DataDir: "/data"}),
		h.ReplaceLeaves(t.Context(), "k3s.service", "/bin/k3s", "/data"),
	} {
		explained, ok := errors.AsType[*driver.ExplainedError](err)
		if !ok || !strings.HasSuffix(err.Error(), "failed with exit status 3") ||
			!slices.Equal(explained.By.Log, []string{"level=fatal msg=MARKER"}) {
			t.Errorf("got %v with %+v", err, explained)
		}
	}
}
