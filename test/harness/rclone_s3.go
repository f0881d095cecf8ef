package harness

import "slices"

// OnS3 moves one of the rclone recipes from a local folder to an S3 server on loopback.
func OnS3(rclone Daemon) Daemon {
	configure := rclone.Configure
	rclone.Name += "-s3"
	rclone.Configure = func(s *Store) error {
		if err := configure(s); err != nil {
			return err
		}
		endpoint, err := s.startS3Server()
		s.Argv[slices.Index(s.Argv, s.Dir)] = ":s3:" + bucket
		s.Argv = append(s.Argv, "--s3-provider=Other", "--s3-endpoint="+endpoint, "--s3-access-key-id=dummy", "--s3-secret-access-key=dummy")
		s.Env = append(s.Env, "AWS_CA_BUNDLE=")
		s.Read = func() (Tree, error) { return readBucket(endpoint + "/" + bucket) }
		return err
	}
	return rclone
}
