package check

import (
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"

	"github.com/belay-storage/belay/internal/manifest"
)

// nodePlugin is a driver's DaemonSet, with each old text of the pairs replaced by the new.
func nodePlugin(driver string, pairs ...string) string {
	const mounts = "volumeMounts: [{name: socket, mountPath: /csi}, {name: pods, mountPath: /pods, mountPropagation: Bidirectional}]"
	return strings.NewReplacer(pairs...).Replace(workload("DaemonSet", "node, namespace: csi", "",
		runs("plugin", "", "securityContext: {privileged: true}", mounts),
		"volumes: [{name: socket, hostPath: {path: /var/lib/kubelet/plugins/"+driver+"}}, {name: pods, hostPath: {path: /var/lib/kubelet/pods}}]"))
}

func TestAWrapIsAdvisedWhereItHelpsAndEndsTheFinding(t *testing.T) {
	const (
		rclone, s3    = "csi-rclone", "ru.yandex.s3.csi"
		exact         = "`belay wrap -n csi daemonset/node`"
		silent, other = "no finding", "other advice"
	)
	var (
		wrapped      = []string{"name: main", "name: main, command: [/.belay/bin/belay, serve, wrapper, --]"}
		labelled     = []string{"namespace: csi", "namespace: csi, labels: {belay.dev/wrap: 'true'}"}
		mountService = []string{"name: main", "name: main, args: [--mountEndpoint=unix:///mount.sock]"}
		systemd      = []string{"volumeMounts: [", "volumeMounts: [{name: systemd, mountPath: /run/systemd}, ", "volumes: [", "volumes: [{name: systemd, hostPath: {path: /run/systemd}}, "}
	)
	for _, c := range []struct {
		name, driver, parameters string
		plugins                  []string
		want                     string
	}{
		{"the plugin is in the input", rclone, "", []string{nodePlugin(rclone)}, exact},
		{"it is not", rclone, "", nil, anyWrapCommand},
		{"another driver's is wrapped", rclone, "", []string{nodePlugin(s3, wrapped...)}, anyWrapCommand},
		{"its name is no name", rclone, "", []string{nodePlugin(rclone, "name: node", "name: 'a; b'")}, anyWrapCommand},
		{"wrapped", rclone, "", []string{nodePlugin(rclone, wrapped...)}, silent},
		{"labelled", rclone, "", []string{nodePlugin(rclone, labelled...)}, silent},
		{"its pods are labelled", rclone, "", []string{nodePlugin(rclone, "app: a", "belay.dev/wrap: 'true'")}, silent},
		{"only one of two is wrapped", rclone, "", []string{nodePlugin(rclone), nodePlugin(rclone, append(wrapped, "name: node", "name: gpu")...)}, exact},
		{"it has a mount service", "seaweedfs-csi-driver", "", []string{nodePlugin("seaweedfs-csi-driver", mountService...)}, other},
		{"a label cannot change that", "seaweedfs-csi-driver", "", []string{nodePlugin("seaweedfs-csi-driver", append(mountService, labelled...)...)}, other},
		{"it mounts from pods", "s3.csi.aws.com", "", nil, other},
		{"it mounts through systemd", s3, "mounter: geesefs", []string{nodePlugin(s3, systemd...)}, other},
		{"a wrap cannot change that", s3, "mounter: geesefs", []string{nodePlugin(s3, append(systemd, wrapped...)...)}, other},
		{"but not with rclone", s3, "mounter: rclone", []string{nodePlugin(s3, systemd...)}, exact},
		{"nor with --no-systemd", s3, "options: --memory-limit 1000 --no-systemd", []string{nodePlugin(s3, systemd...)}, exact},
	} {
		objects := append([]string{class("s", c.driver, "parameters: {"+c.parameters+"}"), claim("c", many, inClass), recreated("w", app, on("c"))}, c.plugins...)
		got := silent
		for _, f := range Run(Input{Files: parse(t, objects...), Knowledge: BuiltinKnowledge()}) {
			if f.Rule != fuseMountFragile {
				continue
			}
			if got = other; strings.Contains(f.Fix, "belay wrap") {
				got = f.Fix
			}
		}
		if !strings.Contains(got, c.want) {
			t.Errorf("%s: got %q, want %q", c.name, got, c.want)
		}
	}
}

func TestAPluginInAnotherNamespaceCounts(t *testing.T) {
	plugin := manifest.List[appsv1.DaemonSet](cluster(t, nodePlugin("csi-rclone", "app: a", "belay.dev/wrap: 'true'")))[0].Value
	in := Input{Cluster: cluster(t, recreated("w", app, data("csi: {driver: csi-rclone}"))), Elsewhere: []*appsv1.DaemonSet{plugin}, Knowledge: BuiltinKnowledge()}
	if got := outcome(t, Run(in)); got != "" {
		t.Errorf("got %q", got)
	}
}
