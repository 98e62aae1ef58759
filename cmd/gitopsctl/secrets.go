package main

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/gitopsctl/gitopsctl/internal/sops"
)

func newSecretsCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "secrets",
		Short: "Edit and encrypt SOPS files, and rotate a cluster's secrets",
		Long: `Edit and encrypt YAML files with age, by the rules in .sops.yaml. They stay ordinary SOPS files.
A FILE is relative to the current folder, or to the one that -C names.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.AddCommand(newSecretsEncryptCommand(a), newSecretsRotateCommand(a), &cobra.Command{
		Use:   "edit FILE",
		Short: "Edit a SOPS file, or start one",
		Long: `Open a file's plain text in $SOPS_EDITOR, $EDITOR or vi, and save it encrypted.
A value that you leave alone keeps its ciphertext, so the git diff shows only what changed.`,
		Example: "  gitopsctl secrets edit clusters/homelab/vars.yaml",
		Args:    cobra.ExactArgs(1),
		RunE: func(_ *cobra.Command, args []string) error {
			name, err := a.inFleet(a.fromRoot(args[0]))
			if err != nil {
				return err
			}
			return a.secretFiles().Edit(name, func(plain []byte) ([]byte, error) {
				return a.editPlain(filepath.Base(args[0]), plain)
			})
		},
	})
	return cmd
}

func newSecretsEncryptCommand(a *app) *cobra.Command {
	var rekey bool
	cmd := &cobra.Command{
		Use:   "encrypt FILE...",
		Short: "Encrypt files in place",
		Example: `  gitopsctl secrets encrypt clusters/homelab/secrets.yaml
  gitopsctl secrets encrypt --rekey clusters/*/secrets.yaml`,
		Args: cobra.MinimumNArgs(1),
		RunE: func(_ *cobra.Command, files []string) error {
			var failures []error
			for _, file := range files {
				name, err := a.inFleet(a.fromRoot(file))
				if err == nil {
					err = a.secretFiles().Encrypt(name, rekey)
				}
				failures = append(failures, err)
			}
			return errors.Join(failures...)
		},
	}
	cmd.Flags().BoolVar(&rekey, "rekey", false,
		"encrypt SOPS files again, with a new data key, to the recipients now in .sops.yaml")
	return cmd
}

func (a *app) secretFiles() sops.Fleet {
	return sops.Fleet{
		Root: a.root, Write: a.writeFile, Tell: func(note string) { _, _ = fmt.Fprintln(a.stdout, note) },
	}
}

// editPlain keeps the text in a private folder outside the repository while the editor runs.
func (a *app) editPlain(name string, plain []byte) ([]byte, error) {
	dir, err := os.MkdirTemp("", "gitopsctl-")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(dir)
	file := filepath.Join(dir, name)
	if err := os.WriteFile(file, plain, 0o600); err != nil {
		return nil, err
	}
	for {
		// As for git, the editor is a shell command with arguments of its own.
		editor := exec.Command("sh", "-c", cmp.Or(os.Getenv("SOPS_EDITOR"), os.Getenv("EDITOR"), "vi")+` "$1"`, "sh",
			file)
		editor.Stdin, editor.Stdout, editor.Stderr = a.stdin, a.stdout, a.stderr
		if err := editor.Run(); err != nil {
			return nil, fmt.Errorf("the editor failed, and nothing was saved: %w", err)
		}
		if plain, err = os.ReadFile(file); err != nil {
			return nil, err
		}
		if err = sops.CheckPlain(plain); err == nil {
			return plain, nil
		}
		if !a.wantsToEditAgain(err) {
			return nil, fmt.Errorf("nothing was saved: %w", err)
		}
	}
}

func (a *app) wantsToEditAgain(cause error) bool {
	if stdin, ok := a.stdin.(*os.File); !ok || !term.IsTerminal(int(stdin.Fd())) {
		return false
	}
	_, _ = fmt.Fprintf(a.stderr, "%v\nEdit again? [Y/n] ", cause)
	answer, err := bufio.NewReader(a.stdin).ReadString('\n')
	return err == nil && !strings.HasPrefix(strings.ToLower(answer), "n")
}
