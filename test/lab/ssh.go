package lab

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"encoding/base64"
	"encoding/binary"
	"encoding/pem"
	"errors"
	"os"
	"path/filepath"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/belay-storage/belay/internal/volume"
)

const (
	// serverLabel marks the pods that must outlast a tenant's volumes.
	serverLabel = "server"
	// The image has this user. In the server's pod, sshHome holds its keys and sshFiles.
	sshUser, sshUserID = "belay", 65532
	sshHome            = "/srv"
	sshFiles           = "files"
)

// SSH is OpenSSH's server in a pod, for sshfs. It serves a folder on its node's disk.
type SSH struct {
	profile      *Profile
	address      string
	files        string
	host, client KeyPair
}

// NewSSH starts a server that lasts as long as the tenant.
func (t *Tenant) NewSSH(ctx context.Context, node Node) (*SSH, error) {
	home := filepath.Join("/srv", t.Namespace)
	s := &SSH{files: node.Disk(filepath.Join(home, sshFiles))}
	var profileErr, hostErr, clientErr error
	s.profile, profileErr = t.profile(ctx, "sshfs")
	s.host, hostErr = NewKeyPair()
	s.client, clientErr = NewKeyPair()
	t.undo = append(t.undo, func(context.Context) error { return os.RemoveAll(node.Disk(home)) })
	err := errors.Join(profileErr, hostErr, clientErr,
		os.MkdirAll(s.files, 0o755), os.Chown(s.files, sshUserID, sshUserID),
		os.WriteFile(node.Disk(home+"/host_key"), []byte(s.host.Private), 0o600),
		os.WriteFile(node.Disk(home+"/authorized_keys"), []byte(s.client.Public+"\n"), 0o644))
	if err != nil {
		return nil, err
	}
	pod, err := t.Create(ctx, sshServer(node, home))
	if err != nil {
		return nil, err
	}
	if pod, err = t.cluster.AwaitReady(ctx, pod); err != nil {
		return nil, err
	}
	s.address = pod.Status.PodIP
	return s, nil
}

func sshServer(node Node, home string) *corev1.Pod {
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: "sshd", Labels: map[string]string{serverLabel: "ssh"}},
		Spec: corev1.PodSpec{
			NodeSelector: node.Selector(), AutomountServiceAccountToken: new(false),
			Volumes: []corev1.Volume{{Name: "home", VolumeSource: corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: home}}}},
			Containers: []corev1.Container{{
				Name: "sshd", Image: "belay-sshfs:lab",
				Command:      []string{"/usr/sbin/sshd", "-D", "-e", "-h", sshHome + "/host_key", "-o", "AuthorizedKeysFile=" + sshHome + "/authorized_keys"},
				VolumeMounts: []corev1.VolumeMount{{Name: "home", MountPath: sshHome}},
				StartupProbe: &corev1.Probe{
					ProbeHandler:  corev1.ProbeHandler{TCPSocket: &corev1.TCPSocketAction{Port: intstr.FromInt32(22)}},
					PeriodSeconds: 1, FailureThreshold: int32(Patience.Seconds()),
				},
			}},
		},
	}
}

// Source implements Store. All volumes of a server have the same files.
func (s *SSH) Source() Source {
	return Source{
		Attributes: map[string]string{volume.AttributeProfile: s.profile.Name, "host": s.address, "user": sshUser, "path": sshHome + "/" + sshFiles},
		Secret:     map[string]string{"privateKey": s.client.Private, "knownHosts": s.address + " " + s.host.Public + "\n"},
	}
}

// Profile implements Store.
func (s *SSH) Profile() *Profile { return s.profile }

// Confidential implements Store. The first line after the key's header has its secret number.
func (s *SSH) Confidential() []string { return strings.Split(s.client.Private, "\n")[1:2] }

// Read implements Store.
func (s *SSH) Read(_ *Volume, file string) ([]byte, error) {
	return os.ReadFile(filepath.Join(s.files, file))
}

// KeyPair is a key in the forms that OpenSSH reads.
type KeyPair struct{ Private, Public string }

// NewKeyPair makes a key, without the ssh-keygen that this machine may lack.
func NewKeyPair() (KeyPair, error) {
	const algorithm = "ecdsa-sha2-nistp256"
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return KeyPair{}, err
	}
	private, privateErr := x509.MarshalECPrivateKey(key)
	point, pointErr := key.PublicKey.Bytes()
	// RFC 5656, section 3.1.
	var public []byte
	for _, field := range [][]byte{[]byte(algorithm), []byte("nistp256"), point} {
		public = append(binary.BigEndian.AppendUint32(public, uint32(len(field))), field...)
	}
	return KeyPair{
		Private: string(pem.EncodeToMemory(&pem.Block{Type: "EC PRIVATE KEY", Bytes: private})),
		Public:  algorithm + " " + base64.StdEncoding.EncodeToString(public),
	}, errors.Join(privateErr, pointErr)
}
