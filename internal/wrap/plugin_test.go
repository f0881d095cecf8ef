package wrap

import (
	"errors"
	"strings"
	"testing"
)

// Texts of the sample that the tests replace.
const (
	pluginArgs    = "args: [--endpoint=$(CSI_ENDPOINT)]"
	registrarArgs = "args: [--csi-address=/csi/csi.sock, --kubelet-registration-path=$(KUBELET_SOCKET)]"
	podSpec       = "      containers:\n"
	podsMount     = "            - {name: pods,"
	volumes       = "      volumes:\n"
)

func withArgs(args string) []string {
	return []string{pluginArgs, "args: [--endpoint=$(CSI_ENDPOINT), " + args + "]"}
}

func withSystemd(more ...string) []string {
	return append([]string{
		podsMount, "            - {name: systemd, mountPath: /run/systemd}\n" + podsMount,
		volumes, volumes + "        - {name: systemd, hostPath: {path: /run/systemd}}\n",
	}, more...)
}

func withMounter(name, more string) []string {
	return []string{podSpec, podSpec + "        - {name: " + name + ", securityContext: {privileged: true}, " + more +
		"volumeMounts: [{name: socket, mountPath: /csi}, {name: pods, mountPath: /pods, mountPropagation: Bidirectional}]}\n"}
}

func TestTheDriverAndItsSocketAreFound(t *testing.T) {
	noRegistrar := []string{registrarArgs, "", "            - {name: registry, mountPath: /registration}\n", ""}
	for name, c := range map[string]struct {
		changes []string
		want    string
	}{
		"as usual":                  {nil, "bucket.example.com csi.sock"},
		"another socket":            {[]string{"csi.sock", "node.sock"}, "bucket.example.com node.sock"},
		"two slashes":               {[]string{"unix:///csi/csi.sock", "unix://csi/a.sock"}, "bucket.example.com a.sock"},
		"a separate value":          {[]string{pluginArgs, "args: [-endpoint, /csi/b.sock]"}, "bucket.example.com b.sock"},
		"a script":                  {[]string{pluginArgs, `command: [sh, -c, 'exec x --csi-endpoint="${CSI_ENDPOINT}2"']`}, "bucket.example.com csi.sock2"},
		"an endpoint that is S3's":  {[]string{pluginArgs, `args: ["--endpoint=http://s3/x"]`}, "bucket.example.com csi.sock"},
		"only the registrar tells":  {[]string{pluginArgs, "", "name: CSI_ENDPOINT", "name: OTHER", "csi.sock", "c.sock"}, "bucket.example.com c.sock"},
		"no registrar":              {noRegistrar, "bucket.example.com csi.sock"},
		"nothing tells the socket":  {append([]string{pluginArgs, "", "name: CSI_ENDPOINT", "name: OTHER"}, noRegistrar...), "bucket.example.com "},
		"another kubelet folder":    {[]string{"/var/lib/kubelet", "/var/snap/k/plugins/kubelet"}, "bucket.example.com csi.sock"},
		"no folder of its own":      {[]string{"/var/lib/kubelet/plugins/bucket.example.com", "/opt/bucket"}, "bucket-node csi.sock"},
		"a registrar that mounts":   {withMounter("my-registrar", ""), "bucket.example.com csi.sock"},
		"JuiceFS in its container":  {append(withArgs("--by-process=true"), "bucket.example.com", "csi.juicefs.com"), "csi.juicefs.com csi.sock"},
		"blobfuse without a proxy":  {withArgs("--enable-blobfuse-proxy=false"), "bucket.example.com csi.sock"},
		"k8s-csi-s3, with systemd":  {withSystemd("bucket.example.com", csiS3Driver), csiS3Driver + " csi.sock"},
		"all of kubelet's folder":   {append([]string{"/var/lib/kubelet/pods", "/var/lib/kubelet", "unix:///csi/", "unix:///var/lib/kubelet/plugins/whole/"}, noRegistrar...), "whole csi.sock"},
		"a sidecar with its socket": {[]string{podSpec, podSpec + "        - {name: metrics, args: [--endpoint=unix:///csi/csi.sock], securityContext: {privileged: true}}\n"}, "bucket.example.com csi.sock"},
	} {
		plugin, err := Find(driver(t, c.changes...), "bucket-node", "")
		if got := plugin.Driver + " " + plugin.Socket; err != nil || got != c.want || plugin.Container != "plugin" {
			t.Errorf("%s: %+v, %v", name, plugin, err)
		}
	}
}

func TestWhatAWrapCannotHelpIsRefused(t *testing.T) {
	for _, c := range []struct {
		changes []string
		why     string
		// doubt says that naming the container overrides it.
		doubt bool
	}{
		{[]string{"plugins", "logs"}, "", false},
		{[]string{"privileged: true", "privileged: false"}, "not privileged", false},
		{[]string{"Bidirectional", "HostToContainer"}, "no Bidirectional", false},
		{[]string{"{path: /var/lib/kubelet/pods}", "{path: /var/lib/kubelet/plugins}"}, "no Bidirectional", false},
		{[]string{"hostPath: {path: /var/lib/kubelet/pods}", "emptyDir: {}"}, "no Bidirectional", false},
		{[]string{podSpec, "      hostUsers: false\n" + podSpec}, "hostUsers", false},
		{[]string{podSpec, "      securityContext: {runAsUser: 1000}\n" + podSpec}, "user 1000", false},
		{[]string{podSpec, "      nodeSelector: {kubernetes.io/os: windows}\n" + podSpec}, "Windows", false},
		{[]string{volumes, volumes + "        - {name: belay-state, emptyDir: {}}\n"}, "needs that name", false},
		{[]string{"bucket.example.com", "csi.belay.dev"}, "part of Belay", false},
		{[]string{"{app: bucket}", "{app.kubernetes.io/name: belay}"}, "part of Belay", false},
		{[]string{"bucket.example.com", "s3.csi.aws.com"}, "Mountpoint", false},
		{[]string{"name: KUBELET_SOCKET", "name: JUICEFS_MOUNT_NAMESPACE"}, "JuiceFS", false},
		{[]string{"bucket.example.com", "gcsfuse.csi.storage.gke.io"}, "gcsfuse", false},
		{withArgs("--enable-blobfuse-proxy=true"), "blobfuse", false},
		{withArgs("--mountEndpoint=$(ELSEWHERE)"), "mount service", false},
		{withArgs("--singlemount-runner-endpoint=unix:///x"), "cvmfs", false},
		{withSystemd(), "systemd", true},
		{withMounter("mounter", ""), "mounter mounts too", true},
		{withMounter("twin", "args: [--endpoint=/csi/twin.sock], "), "both twin and plugin", true},
	} {
		pod := driver(t, c.changes...)
		if c.why == "" {
			pod.Spec.Containers = pod.Spec.Containers[1:]
			pluginOf(pod).Env = nil
		}
		_, _, err := Wrap(pod, "x", Options{})
		if refusal, is := errors.AsType[*RefusalError](err); !is || !strings.Contains(refusal.Why, c.why) || refusal.NotAPlugin != (c.why == "") {
			t.Errorf("%q: %v", c.changes, err)
		}
		wrapped, _, err := Wrap(pod, "x", Options{Container: "plugin"})
		if c.why != "" && (err == nil) != c.doubt {
			t.Errorf("%q with the container named: %v", c.changes, err)
		} else if err == nil {
			mustWrap(t, wrapped, Options{})
		}
	}
}

func TestOnlyGeeseFSThroughSystemdIsOutOfReach(t *testing.T) {
	with, _ := Find(driver(t, withSystemd("image: bucket:1", "image: csi-s3:1")...), "x", "")
	without, _ := Find(driver(t, "bucket.example.com", csiS3Driver), "x", "")
	for attributes, want := range map[[2]string]bool{
		{"geesefs", "--memory-limit 1000"}: true, {"", ""}: true, {"geesefs", "--no-systemd --debug"}: false, {"rclone", ""}: false, {"s3fs", ""}: false,
	} {
		volume := map[string]string{"mounter": attributes[0], "options": attributes[1]}
		if with.OutOfReach(volume) != want || without.OutOfReach(volume) {
			t.Errorf("%q is judged wrongly", attributes)
		}
	}
}
