package sim

import (
	"fmt"
	"strings"
	"time"
)

// UnknownFlag is what a component of Kubernetes says of a flag that it lacks.
func UnknownFlag(name string) string { return "unknown flag: --" + name }

// BadFlag is what a component of Kubernetes says of a flag whose name or value says that it is bad, and else "".
func BadFlag(name, value string) string {
	bad := func(text string) bool { return strings.HasPrefix(text, "bogus") || strings.HasPrefix(text, "invalid") }
	switch {
	case bad(name):
		return UnknownFlag(name)
	case bad(value):
		return fmt.Sprintf("invalid argument %[1]q for %[2]q flag: strconv.ParseInt: parsing %[1]q: invalid syntax",
			value, "--"+name)
	}
	return ""
}

// Klog is a line as a component of Kubernetes logs it. The level is I, W or E.
func Klog(level rune, at time.Time, source, message string) string {
	return fmt.Sprintf("%c%s %7d %s] %s", level, at.UTC().Format("0102 15:04:05.000000"), 1, source, message)
}
