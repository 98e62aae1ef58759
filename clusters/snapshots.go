package clusters

import (
	"errors"
	"net/netip"
	"net/url"
	"path"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"github.com/minio/minio-go/v7/pkg/s3utils"
	"github.com/robfig/cron/v3"

	"github.com/gitopsctl/gitopsctl/internal/spec"
	"github.com/gitopsctl/gitopsctl/internal/yaml/yamltree"
)

const defaultKeep = 5

// Due says when the snapshot after one taken at last is due. If last is zero, so is next: one is due at once.
// scheduled is false when the schedule is off.
func (s Snapshots) Due(last time.Time) (next time.Time, scheduled bool) {
	after, err := parseSchedule(s.Schedule)
	if after == nil || err != nil {
		return time.Time{}, false
	}
	if last.IsZero() {
		return time.Time{}, true
	}
	return after(last.UTC()), true
}

// parseSchedule gives nil for a schedule that is off.
func parseSchedule(text string) (after func(time.Time) time.Time, err error) {
	every := func(d time.Duration) func(time.Time) time.Time {
		return func(last time.Time) time.Time { return last.Add(d) }
	}
	word := strings.ToLower(strings.ReplaceAll(text, " ", ""))
	switch word {
	case "off", "false", "no":
		return nil, nil
	case "hourly":
		return every(time.Hour), nil
	case "daily", "":
		return every(24 * time.Hour), nil
	case "weekly":
		return every(7 * 24 * time.Hour), nil
	}
	if d, err := time.ParseDuration(word); err == nil {
		if d < time.Second {
			return nil, errors.New("it is too short")
		}
		return every(d), nil
	}
	// The library panics on a time zone that nothing follows.
	if text = strings.Join(strings.Fields(text), " "); !strings.Contains(text, " ") && !strings.HasPrefix(text, "@") {
		return nil, errors.New("it is no known word or duration")
	}
	if strings.Contains(text, "TZ=Local ") {
		return nil, errors.New("its time zone would be another on each machine")
	}
	schedule, err := cron.ParseStandard(text)
	if err != nil {
		return nil, err
	}
	if schedule.Next(time.Unix(0, 0).UTC()).IsZero() {
		return nil, errors.New("that day never comes")
	}
	return schedule.Next, nil
}

func (l *loader) snapshots(out *Snapshots, in spec.Snapshots, rollout *yamltree.Node) {
	out.Dir, out.Keep, out.Schedule = in.Dir, defaultKeep, in.Schedule
	if in.Keep != nil {
		if out.Keep = *in.Keep; out.Keep < 1 {
			l.fail(rollout.Near("snapshots.keep"), "", "rollout.snapshots.keep must be at least 1")
		}
	}
	if in.Dir != "" && !filepath.IsAbs(in.Dir) {
		l.fail(rollout.Near("snapshots.dir"), "snapshots are kept on the machine that applies, outside the repository",
			"rollout.snapshots.dir must be an absolute path")
	}
	if _, err := parseSchedule(in.Schedule); err != nil {
		l.fail(rollout.Near("snapshots.schedule"),
			`write off, hourly, daily, weekly, a duration such as 6h, or five cron fields such as "30 2 * * *"`,
			"rollout.snapshots.schedule %.80q is not valid: %.200v", in.Schedule, err)
	}
	if in.S3 != nil {
		out.S3 = l.s3(*in.S3, rollout.Get("snapshots").Get("s3"))
	}
}

var regionName = regexp.MustCompile(`^[\w.-]*$`)

func (l *loader) s3(in spec.S3, at *yamltree.Node) *S3 {
	out := &S3{
		Endpoint: l.s3Endpoint(in.Endpoint, at.Near("endpoint")), Bucket: in.Bucket,
		Prefix: strings.Trim(in.Prefix, "/"), Region: in.Region,
		// A value that is pasted as a block of YAML ends in a line break.
		AccessKeyID: strings.TrimSpace(in.AccessKeyID), SecretAccessKey: strings.TrimSpace(in.SecretAccessKey),
	}
	if in.Bucket != "" && (s3utils.CheckValidBucketName(in.Bucket) != nil || strings.Contains(in.Bucket, ":")) {
		l.fail(at.Near("bucket"), "write the name alone, and any folder as prefix",
			"%.80q is not a bucket's name", in.Bucket)
	}
	if rooted := "/" + out.Prefix; path.Clean(rooted) != rooted || len(rooted) > 512 {
		l.fail(at.Near("prefix"), "write a short path such as backups/etcd",
			"%.80q is not a folder in a bucket", in.Prefix)
	}
	if !regionName.MatchString(in.Region) {
		l.fail(at.Near("region"), "write a name such as eu-central-1", "%.80q is not a region", in.Region)
	}
	for _, key := range []string{"accessKeyID", "secretAccessKey"} {
		if n := at.Get(key); n.Text() != "" && !n.Secret {
			l.fail(n, "put it in the file that secretVars names, and write ${{ secrets.NAME }} here",
				"rollout.snapshots.s3.%s must come from a secret variable", key)
		}
	}
	return out
}

// s3Endpoint quotes nothing, since a URL may hold a password.
func (l *loader) s3Endpoint(text string, at *yamltree.Node) string {
	if text == "" {
		return ""
	}
	hasScheme := strings.Contains(text, "://")
	if !hasScheme {
		text = "https://" + text
	}
	u, err := url.Parse(text)
	if err != nil || u.Scheme != "https" && u.Scheme != "http" || u.Hostname() == "" ||
		!strings.EqualFold(strings.TrimRight(text, "/"), u.Scheme+"://"+u.Host) {
		l.fail(at, "write it as https://s3.example.com, without the bucket or credentials",
			"rollout.snapshots.s3.endpoint must be a server's address, and nothing more")
		return ""
	}
	address, _ := netip.ParseAddr(u.Hostname())
	if !hasScheme && (address.IsLoopback() || strings.EqualFold(u.Hostname(), "localhost")) {
		u.Scheme = "http"
	}
	return u.Scheme + "://" + strings.ToLower(u.Host)
}
