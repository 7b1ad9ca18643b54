package cli

import (
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/term"
)

const maxSecretBytes = 64 << 10

// readSecretFile reads a password or a token. Neither is ever a flag, since other users of a
// machine can see the arguments of its processes.
func readSecretFile(flag, path string) (string, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", usagef("%s: %w", flag, err)
	}
	defer file.Close()
	return readSecret(flag, file)
}

func readSecret(source string, r io.Reader) (string, error) {
	content, err := io.ReadAll(io.LimitReader(r, maxSecretBytes+1))
	secret := strings.TrimRight(strings.TrimPrefix(string(content), "\uFEFF"), "\r\n")
	switch {
	case err != nil:
		return "", usagef("%s: %w", source, err)
	case secret == "":
		return "", usagef("%s is empty", source)
	case len(content) > maxSecretBytes || strings.Contains(secret, "\n"):
		return "", usagef("%s must be one line of at most %d bytes", source, maxSecretBytes)
	}
	return secret, nil
}

// askSecret prompts for a line and reads it without echo. Standard input must be a terminal.
func askSecret(cmd *cobra.Command, prompt string) (string, error) {
	descriptor := int(cmd.InOrStdin().(*os.File).Fd())
	state, err := term.GetState(descriptor)
	if err != nil {
		return "", err
	}
	fmt.Fprint(cmd.ErrOrStderr(), prompt, ": ")
	defer fmt.Fprintln(cmd.ErrOrStderr())
	typed := make(chan []byte, 1)
	// The read cannot be interrupted, so this goroutine may last until the process exits.
	go func() {
		line, _ := term.ReadPassword(descriptor) // after an error the line is empty, and readSecret refuses it
		typed <- line
	}()
	select {
	case line := <-typed:
		return readSecret("the password", strings.NewReader(string(line)))
	case <-cmd.Context().Done():
		_ = term.Restore(descriptor, state) // turn the echo back on, if we can
		return "", errInterrupted
	}
}
