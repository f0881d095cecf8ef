package check

import (
	"path"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// launch is how a container starts its image's server.
type launch struct {
	// args follow the server's name.
	args []string
	// scripted is true if other commands run first, which can move the data in any way.
	scripted bool
}

var shellFlag = regexp.MustCompile(`^-[a-z]*c[a-z]*$`)

// launchOf returns false if the container runs something else, such as a client or a script of its own.
func launchOf(c *corev1.Container, image *imageFacts) (launch, bool) {
	argv := slices.Concat(c.Command, c.Args)
	if len(argv) > 0 && slices.Contains([]string{"sh", "bash", "ash", "dash", "shell"}, path.Base(argv[0])) {
		i := slices.IndexFunc(argv, shellFlag.MatchString)
		if i < 0 {
			return image.started(argv[1:], false)
		}
		commands := shellCommands(strings.Join(argv[i+1:], " "))
		for i, words := range slices.Backward(commands) {
			if l, ok := image.started(words, false); ok {
				l.scripted = slices.ContainsFunc(commands[:i], mayMoveData)
				return l, true
			}
		}
		return launch{}, false
	}
	return image.started(argv, len(c.Command) == 0)
}

// mayMoveData is false for the commands that often come before a server and leave its files and settings alone.
func mayMoveData(words []string) bool {
	harmless := slices.Contains([]string{"sleep", "echo", "chown", "chmod", "mkdir", "ulimit", "umask"}, words[0])
	return !harmless || slices.ContainsFunc(words, func(word string) bool { return strings.ContainsAny(word, ">`(") })
}

// started reads one command, or the arguments of the image's entry point.
func (f *imageFacts) started(words []string, entered bool) (launch, bool) {
	for len(words) > 0 {
		word := words[0]
		switch name := path.Base(word); {
		case slices.Contains(f.Programs, name) || slices.Contains(f.Programs, word):
			return f.withArgs(words[1:])
		case strings.Contains(name, "entrypoint"):
			// A script elsewhere is the chart's own.
			entered = slices.Contains([]string{".", "/", "/usr/local/bin", "/usr/bin"}, path.Dir(word)) || strings.HasPrefix(word, "/opt/bitnami/")
		case name == "gosu" || name == "su-exec":
			words = words[min(1, len(words)-1):]
		case entered && (strings.HasPrefix(word, "-") || slices.Contains(f.Subcommands, word)):
			return f.withArgs(words)
		case slices.Contains([]string{"exec", "env", "then", "else", "do", "tini", "dumb-init", "numactl", "--"}, name), strings.Contains(word, "="):
		default:
			return launch{}, false
		}
		words = words[1:]
	}
	return launch{}, entered && (len(f.Subcommands) == 0 || slices.Contains(f.Subcommands, ""))
}

func (f *imageFacts) withArgs(args []string) (launch, bool) {
	if slices.Contains(args, "--version") || slices.Contains(args, "--help") {
		return launch{}, false
	}
	if len(f.Subcommands) == 0 {
		return launch{args: args}, true
	}
	i := slices.IndexFunc(args, func(arg string) bool { return slices.Contains(f.Subcommands, arg) })
	bare := slices.Contains(f.Subcommands, "") && (len(args) == 0 || strings.HasPrefix(args[0], "-"))
	return launch{args: args[i+1:]}, i >= 0 || bare
}

var shellComment = regexp.MustCompile(`(?m)(^|\s)#.*$`)

// shellCommands cuts a script into commands and words, roughly: it drops quotes without heeding them.
func shellCommands(script string) [][]string {
	script = strings.NewReplacer("\\\n", " ", `"`, "", "'", "").Replace(shellComment.ReplaceAllString(script, ""))
	var commands [][]string
	for command := range strings.FieldsFuncSeq(script, func(r rune) bool { return strings.ContainsRune(";&|\n", r) }) {
		if words := strings.Fields(command); len(words) > 0 && words[0] != "set" {
			commands = append(commands, words)
		}
	}
	return commands
}

// flag returns the last value of the first of these flags that is given.
func (l launch) flag(names []string) (name, value string, found bool) {
	words := strings.Fields(strings.Join(l.args, " "))
	for _, name := range names {
		for i, word := range slices.Backward(words) {
			if value, ok := strings.CutPrefix(word, name+"="); ok {
				return name, value, true
			} else if word == name && i+1 < len(words) {
				return name, words[i+1], true
			}
		}
	}
	return "", "", false
}

// operand returns the first argument that is not a flag or a flag's value.
func (l launch) operand() (string, bool) {
	for i, word := range l.args {
		afterFlag := i > 0 && strings.HasPrefix(l.args[i-1], "-") && !strings.Contains(l.args[i-1], "=")
		if !strings.HasPrefix(word, "-") && !afterFlag {
			return word, true
		}
	}
	return "", false
}
