package cli

import (
	"bufio"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
)

// consent asks a question, unless the command was given --yes. Anything but a yes is an error.
func consent(cmd *cobra.Command, given bool, question string) error {
	if given {
		return nil
	}
	fmt.Fprintf(cmd.ErrOrStderr(), "%s [y/N] ", question)
	answer, err := bufio.NewReader(cmd.InOrStdin()).ReadString('\n')
	switch word := strings.ToLower(strings.TrimSpace(answer)); {
	case word == "y" || word == "yes":
		return nil
	case err != nil && word == "":
		fmt.Fprintln(cmd.ErrOrStderr())
		return errors.New("there was no answer, so nothing was changed: give --yes to go ahead without being asked")
	}
	return errors.New("nothing was changed")
}
