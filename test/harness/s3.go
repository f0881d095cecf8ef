package harness

import (
	"bytes"
	"context"
	"encoding/xml"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"

	"github.com/johannesboyne/gofakes3"
	"github.com/johannesboyne/gofakes3/backend/s3mem"
)

const bucket = "bucket"

// S3FS is s3fs, with dummy keys, against an S3 server on loopback.
func S3FS() Daemon {
	return Daemon{Name: "s3fs", Tools: []string{"s3fs"}, Configure: func(s *Store) error {
		endpoint, err := s.startS3Server()
		if err != nil {
			return err
		}
		keys := filepath.Join(s.Home, "keys")
		s.Argv = []string{"s3fs", bucket, "{}", "-f", "-o", "url=" + endpoint + ",use_path_request_style,passwd_file=" + keys + ",tmpdir=" + s.Home}
		s.Read = func() (Tree, error) { return readBucket(endpoint + "/" + bucket) }
		return os.WriteFile(keys, []byte("dummy:dummy\n"), 0o600)
	}}
}

// startS3Server serves a bucket that holds the seed, and keeps the daemon from looking elsewhere.
func (s *Store) startS3Server() (endpoint string, err error) {
	addressFile := filepath.Join(s.Home, "address")
	if s.server, err = Launch(Command{Argv: s3Server().Argv(addressFile, s.Dir)}); err != nil {
		return "", err
	}
	var address []byte
	if err := Poll(Patience, func() (err error) { address, err = os.ReadFile(addressFile); return err }); err != nil {
		return "", fmt.Errorf("start the S3 server: %w", err)
	}
	s.Env = append(s.Env, "AWS_EC2_METADATA_DISABLED=true", "no_proxy=*", "NO_PROXY=*")
	return "http://" + string(address), nil
}

// s3Server takes a file to write its address to, and a folder to fill the bucket from.
func s3Server() Helper {
	return Helper{Name: "s3", Run: func(args []string) error {
		backend := s3mem.New()
		seed, err := ReadTree(args[1])
		if err = errors.Join(err, backend.CreateBucket(bucket)); err != nil {
			return err
		}
		for key, data := range seed {
			meta := map[string]string{"Last-Modified": "Mon, 01 Jan 2024 00:00:00 GMT"}
			if strings.HasSuffix(key, "/") {
				meta["Content-Type"] = "application/x-directory"
			}
			if _, err := backend.PutObject(bucket, key, meta, bytes.NewReader(data), int64(len(data)), nil); err != nil {
				return err
			}
		}
		listener, err := new(net.ListenConfig).Listen(context.Background(), "tcp", "127.0.0.1:0")
		if err != nil {
			return err
		}
		if err := errors.Join(WriteFile(args[0]+".new", []byte(listener.Addr().String())), os.Rename(args[0]+".new", args[0])); err != nil {
			return err
		}
		server := http.Server{Handler: gofakes3.New(backend).Server(), ReadHeaderTimeout: Patience}
		return server.Serve(listener)
	}}
}

func readBucket(url string) (Tree, error) {
	tree := Tree{}
	for marker, more := "", true; more; {
		body, err := httpGet(url + "?marker=" + marker)
		if err != nil {
			return nil, err
		}
		var page struct {
			IsTruncated bool
			Keys        []string `xml:"Contents>Key"`
		}
		if err := xml.Unmarshal(body, &page); err != nil {
			return nil, err
		}
		for _, key := range page.Keys {
			if tree[key], err = httpGet(url + "/" + key); err != nil {
				return nil, err
			}
			marker = key
		}
		more = page.IsTruncated
	}
	return tree, nil
}

func httpGet(url string) ([]byte, error) {
	ctx, cancel := context.WithTimeout(context.Background(), Patience)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return nil, err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return nil, err
	}
	defer func() { _ = response.Body.Close() }()
	if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("get %s: %s", url, response.Status)
	}
	return io.ReadAll(response.Body)
}
