package e2e

import (
	"fmt"
	"os"
	"regexp"
	"slices"
	"strconv"
	"testing"
	"time"
)

// atMost reports a figure, and fails the benchmark if it is over its limit.
func atMost(b *testing.B, unit string, figure, limit float64) {
	b.Helper()
	b.ReportMetric(figure, unit)
	if figure > limit {
		b.Errorf("%s is %.2f, and the limit is %.2f", unit, figure, limit)
	}
}

// medianTimes runs the jobs in turns, so that they meet the same load, and returns each one's milliseconds.
func medianTimes(rounds int, jobs ...func()) []float64 {
	times := make([][]float64, len(jobs))
	for range rounds {
		for i, job := range jobs {
			start := time.Now()
			job()
			times[i] = append(times[i], time.Since(start).Seconds()*1000)
		}
	}
	medians := make([]float64, len(jobs))
	for i := range jobs {
		slices.Sort(times[i])
		medians[i] = times[i][rounds/2]
	}
	return medians
}

var highWaterMark = regexp.MustCompile(`VmHWM:\s*(\d+) kB`)

// peakMiB is the most memory that a running process has held, or 0 once it has ended. It needs
// Linux, where the figure that wait returns would include the memory of the parent.
func (p *process) peakMiB() float64 {
	text, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", p.command.Process.Pid))
	match := highWaterMark.FindSubmatch(text)
	if match == nil {
		return 0
	}
	kiB, _ := strconv.ParseFloat(string(match[1]), 64)
	return kiB / 1024
}

// measure runs gitopsctl to its end, which may be "found differences" but no error.
func (s shell) measure(b *testing.B, args ...string) (seconds, peakMiB float64) {
	program := binary(b, "gitopsctl")
	started := time.Now()
	p := s.startProgram(b, program, args...)
	for {
		select {
		case <-time.After(2 * time.Millisecond):
			peakMiB = max(peakMiB, p.peakMiB())
		case <-p.Exited():
			seconds = time.Since(started).Seconds()
			if ended := p.wait(b); ended.code > 1 {
				b.Fatalf("%.2000s", ended)
			}
			return seconds, peakMiB
		}
	}
}
