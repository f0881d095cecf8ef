package daemons

import (
	"slices"
	"strings"
	"testing"
)

func TestBucketIsCheckedOnlyWhereNoUploadCouldMakeIt(t *testing.T) {
	for line, want := range map[string]bool{
		"rclone mount :s3:b/v {} --s3-no-check-bucket --s3-endpoint=http://s3 -v": true,
		"rclone mount :s3:b/v {}":                                              false,
		"rclone mount :s3:b/v {} --s3-no-check-bucket=false":                   false,
		"rclone mount :s3:b/v {} --s3-no-check-bucket --s3-endpoint http://s3": false,
		"rclone mount :s3: {} --s3-no-check-bucket":                            false,
		"rclone mount crypt:b {} --s3-no-check-bucket":                         false,
		"other mount :s3:b {} --s3-no-check-bucket":                            false,
	} {
		args := strings.Fields(line)
		_, got := CheckingStore("/bin/"+args[0], args)
		if checked := !slices.Equal(got, args); checked != want || !slices.Equal(got[len(got)-len(args)+1:], args[1:]) {
			t.Errorf("%s becomes %q", line, got)
		}
	}
}
