package credential

import (
	"os"
	"strings"
	"testing"
)

func TestRead(t *testing.T) {
	t.Chdir(t.TempDir())
	for name, content := range map[string]string{
		"saved": "\ufeffplanted\r\n", "pem": "planted\nlines\n", "blank": " \n",
	} {
		if err := os.WriteFile(name, []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	t.Setenv("A_TOKEN", " planted\n")
	t.Setenv("A_BLANK", " ")
	for _, test := range []struct{ file, variable, want, failure string }{
		{},
		{file: "saved", want: "planted"},
		{file: "pem", want: "planted\nlines"},
		{variable: "A_TOKEN", want: "planted"},
		{file: "saved", variable: "A_TOKEN", failure: "tokenFile and tokenEnv exclude each other"},
		{file: "missing", failure: "tokenFile: "},
		{file: "blank", failure: "tokenFile: blank is empty"},
		{variable: "A_BLANK", failure: "tokenEnv: "},
		// The secret itself, where the name of its variable belongs.
		{variable: "planted", failure: "tokenEnv: "},
	} {
		got, err := Read("token", test.file, test.variable)
		if got != test.want || (err != nil) != (test.failure != "") {
			t.Errorf("%+v: got %q, %v", test, got, err)
		}
		if err != nil && (!strings.HasPrefix(err.Error(), test.failure) || strings.Contains(err.Error(), "planted")) {
			t.Errorf("%+v: got %v", test, err)
		}
	}
}
