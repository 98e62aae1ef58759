package reconcile

import (
	"testing"
	"time"

	"github.com/gitopsctl/gitopsctl/clusters"
)

func TestNextOpening(t *testing.T) {
	berlin, err := time.LoadLocation("Europe/Berlin")
	if err != nil {
		t.Fatal(err)
	}
	saturdayNight := clusters.Window{
		Days: []time.Weekday{time.Saturday}, Start: 22 * time.Hour, End: 4 * time.Hour, TimeZone: berlin,
	}
	daily := clusters.Window{Start: 5 * time.Hour, End: 6 * time.Hour, TimeZone: berlin}
	for _, c := range []struct {
		name      string
		windows   []clusters.Window
		now, want string
	}{
		{"no window is always open", nil, "2026-01-07T12:00:00Z", ""},
		{"before it", []clusters.Window{saturdayNight}, "2026-01-10T20:59:59Z", "2026-01-10T21:00:00Z"},
		{"at its start", []clusters.Window{saturdayNight}, "2026-01-10T21:00:00Z", ""},
		{"past midnight", []clusters.Window{saturdayNight}, "2026-01-11T02:59:59Z", ""},
		{"at its end", []clusters.Window{saturdayNight}, "2026-01-11T03:00:00Z", "2026-01-17T21:00:00Z"},
		{"the earlier of two", []clusters.Window{saturdayNight, daily}, "2026-01-11T03:00:00Z", "2026-01-11T04:00:00Z"},
		{
			"on the day that summer time starts", []clusters.Window{daily}, "2026-03-29T00:00:00Z",
			"2026-03-29T03:00:00Z",
		},
	} {
		now, _ := time.Parse(time.RFC3339, c.now)
		want, _ := time.Parse(time.RFC3339, c.want)
		if got := nextOpening(c.windows, now); !got.Equal(want) {
			t.Errorf("%s: got %v, want %v", c.name, got, want)
		}
	}
}
