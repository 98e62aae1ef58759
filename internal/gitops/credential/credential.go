// Package credential reads the secrets that a configuration file names, and never holds.
// It reads those files and environment variables, and touches nothing else.
package credential

import (
	"fmt"
	"os"
	"strings"
)

// Read returns what the keys KEYFile and KEYEnv name, or "" if neither is set.
// An empty secret is an error.
func Read(key, file, variable string) (string, error) {
	var value string
	switch {
	case file != "" && variable != "":
		return "", fmt.Errorf("%sFile and %sEnv exclude each other", key, key)
	case file != "":
		content, err := os.ReadFile(file)
		if err != nil {
			return "", fmt.Errorf("%sFile: %w", key, err)
		}
		if value = strings.TrimSpace(strings.TrimPrefix(string(content), "\ufeff")); value == "" {
			return "", fmt.Errorf("%sFile: %s is empty", key, file)
		}
	case variable != "":
		if value = strings.TrimSpace(os.Getenv(variable)); value == "" {
			// The name is not quoted: it may be the secret itself, in the wrong place.
			return "", fmt.Errorf("%sEnv: the variable that it names is empty or not set", key)
		}
	}
	return value, nil
}
