package daemons

import (
	"fmt"
	"slices"
	"strings"
)

// rclone mounts an S3 bucket that does not exist as an empty folder, and takes writes into its cache.
// With --s3-no-check-bucket it never makes the bucket, so none of them can be uploaded. And while it
// cannot reach the server, it says why only in its debug log. So a listing goes before its first start.

// bucketCheck takes rclone, an empty folder, its bucket, some flags, and then the daemon's command. Status 3
// means "directory not found". Some servers say that of any empty folder, so the bucket has the last word.
// It is not asked first because it may be large. Any other failure is only printed.
const bucketCheck = `missing() {
	"$1" lsf "$folder"%s --retries=1 --low-level-retries=1 --contimeout=5s --timeout=5s </dev/null >/dev/null
	[ $? = 3 ]
}
if folder=$2 && missing "$@" && folder=$3 && missing "$@"; then
	printf 'the bucket %%s does not exist\n' "${3##*:}" >&2
	exit 3
fi
shift %d
exec "$@"`

// rcloneCheckingBucket leaves alone a command line if it is not sure what that mounts, and how.
func rcloneCheckingBucket(path string, args []string) (string, []string) {
	// Flags that are not understood may have their values in the next word, which then seems a fourth operand.
	var operands, flags []string
	for _, arg := range args[1:] {
		name, _, _ := strings.Cut(arg, "=")
		switch {
		case !strings.HasPrefix(arg, "-"):
			operands = append(operands, arg)
		case strings.HasPrefix(name, "--s3-"), slices.Contains([]string{
			"--config", "--password-command", "--ca-cert", "--client-cert", "--client-key", "--no-check-certificate", "--header", "--bind", "--http-proxy",
		}, name):
			flags = append(flags, arg)
		}
	}
	if len(operands) != 3 || operands[0] != "mount" || !slices.Contains(flags, "--s3-no-check-bucket") && !slices.Contains(flags, "--s3-no-check-bucket=true") {
		return path, args
	}
	root, isS3 := strings.CutPrefix(operands[1], ":s3:")
	bucket, _, _ := strings.Cut(root, "/")
	shell, err := findProgram("sh")
	if !isS3 || bucket == "" || err != nil {
		return path, args
	}
	// The script refers to the words by number, so the shell reads none of them.
	words := []string{path, strings.TrimRight(operands[1], "/") + "/.belay-absent/", ":s3:" + bucket}
	var references strings.Builder
	for _, flag := range flags {
		words = append(words, flag)
		fmt.Fprintf(&references, ` "${%d}"`, len(words))
	}
	return shell, slices.Concat([]string{"sh", "-c", fmt.Sprintf(bucketCheck, references.String(), len(words)), "sh"}, words, []string{path}, args[1:])
}
