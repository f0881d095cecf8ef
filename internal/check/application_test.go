package check

import (
	"strings"
	"testing"
)

// mounted is a workload with the claim c at each of some paths. A path may be followed by further fields of its mount.
func mounted(image string, paths []string, rest ...string) string {
	if len(paths) == 0 {
		return database(image, "", rest...)
	}
	return recreated("db", runs(image, "", "volumeMounts: [{name: data, mountPath: "+strings.Join(paths, "}, {name: data, mountPath: ")+"}]", fields(rest...)), on("c"))
}

// variables takes NAME=VALUE.
func variables(all ...string) string {
	var entries []string
	for _, one := range all {
		name, value, _ := strings.Cut(one, "=")
		entries = append(entries, "{name: "+name+", value: '"+value+"'}")
	}
	return "env: [" + fields(entries...) + "]"
}

const hiddenVariables = "envFrom: [{secretRef: {name: s}}]"

func TestAnApplicationsFolderFollowsItsUserAndItsSettings(t *testing.T) {
	const n8n, old, home = "n8nio/n8n:1.5.0", "/root/.n8n", "/home/node/.n8n"
	judge(t,
		given("the folder of version 0", outside, database(n8n, old)),
		given("behind a pause", outside, database(n8n, old, "command: [sh, -c, 'sleep 5; n8n start']")),
		given("behind a script", "", database(n8n, old, "command: [sh, -c, 'ln -s /root/.n8n ~; n8n start']")),
		given("with variables from a Secret", "data-outside-mount:warning", database(n8n, old, hiddenVariables)),
		given("which may name any other folder", "", database(n8n, "/srv", hiddenVariables)),
		given("with a ConfigMap that is not shown", "", database(n8n, old, "envFrom: [{configMapRef: {name: m}}]")),
		given("version 0", "", database("n8nio/n8n:0.236.3", old)),
		given("an unknown version", "", database("n8nio/n8n@sha256:00", old)),
		given("in place", "", database("example.com/"+n8n, home)),
		given("the whole home", "", database(n8n, "/home/node")),
		given("run as root", "", database(n8n, old, "securityContext: {runAsUser: 0}")),
		given("run as root beside the usual folder", outside, recreated("db", "securityContext: {runAsUser: 0}", runs(n8n, home), on("c"))),
		given("another home", "", database(n8n, old, variables("HOME=/root"))),
		given("a variable that names the parent", "", database(n8n, "/srv/.n8n", variables("N8N_USER_FOLDER=/srv"))),
		given("a worker", "", database(n8n, "/files", "args: [worker]")),
		given("no volume", ephemeral, database(n8n, "")),
		given("a database server, and a key that is lost", outside, database(n8n, old, variables("DB_TYPE=postgresdb"))),
		given("a database server and a key", "", database(n8n, "/files", variables("DB_TYPE=postgresdb", "N8N_ENCRYPTION_KEY=k"))),
		given("settings that are not shown", "", database(n8n, "", hiddenVariables)),
		given("a value that is not shown", "", database("metabase/metabase", "", "env: [{name: MB_DB_TYPE, valueFrom: {secretKeyRef: {name: s, key: k}}}]")),
		given("its own database by name", ephemeral, database("metabase/metabase", "", variables("MB_DB_TYPE=h2"))),
		given("a tag's layout", outside, database("gitea/gitea:1.22-rootless", "/data")),
		given("the chart's layout", "", database("gitea/gitea:1.22-rootless", "/data", variables("GITEA_WORK_DIR=/data"))),
		given("the other tag", "", database("gitea/gitea:1.22", "/data")),
		given("no tag to tell by", "", database("gitea/gitea@sha256:00", "/data")),
		given("a former folder that is still taken", "", database("immich-app/immich-server:v2.1.0", "/usr/src/app/upload")),
		given("a folder that is not taken yet", outside, database("immich-app/immich-server:v1.120.0", "/data")),
		given("only the films", outside, database("linuxserver/jellyfin", "/films")),
		given("a part of a site", "", database("wordpress:6", "/var/www/html/wp-content")),
		given("settings from the manifests", "", recreated("db", runs("linuxserver/heimdall", "/config"), data("configMap: {name: m}"))),
		given("a copy that Litestream keeps", "", recreated("db", data("emptyDir: {}"), runs("vaultwarden/server", "/data"),
			strings.Replace(runs("litestream/litestream", "/data"), "containers: [{name: main", "initContainers: [{name: restore", 1))),
		given("replicas that may share a site", "", claim("c"),
			workload("Deployment", "w", "replicas: 2", "nodeName: n1", runs("wordpress:6", "/var/www/html"), on("c"))),
	)
}

func TestEveryFolderOfAServerNeedsAVolume(t *testing.T) {
	const paperless = "paperless-ngx/paperless-ngx:2"
	judge(t,
		given("snapshots without the log", outside, database("zookeeper:3.9", "/data")),
		given("the log without snapshots", outside, database("zookeeper:3.9", "/datalog")),
		given("one finding for both", ephemeral, database("zookeeper:3.9", "")),
		given("both", "", mounted("zookeeper:3.9", list("/data, subPath: a", "/datalog, subPath: b"))),
		given("the log beside the snapshots", "", database("zookeeper:3.9", "/data", variables("ZOO_DATA_LOG_DIR=/data/log"))),
		given("a folder that only a variable makes", outside, database("postgres:16", "/var/lib/postgresql/data", variables("POSTGRES_INITDB_WALDIR=/wal"))),
		given("series without their names", outside, database("influxdb:1.8", "/var/lib/influxdb/data")),
		given("documents without the database", outside, database(paperless, "/usr/src/paperless/media")),
		given("documents and a database server", "", database(paperless, "/usr/src/paperless/media", variables("PAPERLESS_DBHOST=db"))),
	)
}

func TestOtherBuildsOfPostgreSQL(t *testing.T) {
	const classic = "/var/lib/postgresql/data"
	judge(t,
		given("an extension's version is not the server's", "", database("citusdata/citus:12.1", classic)),
		given("the server's version after it", outside, database("paradedb/paradedb:0.20.0-pg18", classic)),
		given("or after the system", outside, database("groonga/pgroonga:4.0.4-alpine-18", classic)),
		given("under its VOLUME", outside, database("immich-app/postgres:14-vectorchord0.4.3", "/var/lib/postgresql")),
		given("a -D that names the configuration", "", database("supabase/postgres:15.8.1", classic, "args: [postgres, -D, /etc/postgresql]")),
		given("Debian's layout", outside, database("kartoza/postgis:16-3.4", classic)),
		given("Spilo", outside, database("zalando/spilo-16:3.2-p2", classic)),
	)
	for _, image := range []string{"postgres:18", "postgres"} {
		findings := Run(Input{Files: parse(t, database(image, classic)), Knowledge: BuiltinKnowledge()})
		if len(findings) != 1 || !strings.Contains(findings[0].Fix, "pg_upgrade") {
			t.Errorf("%s: no advice for older data in %+v", image, findings)
		}
	}
}

func TestDriversThatAreNotAlwaysOneDisk(t *testing.T) {
	const shared = "block-multi-writer:error"
	ebs := func(handle string) string {
		return volume("v", many, "csi: {driver: ebs.csi.aws.com, volumeHandle: '"+handle+"'}")
	}
	of := func(driver, parameters string) []string {
		return list(class("s", driver, "parameters: {"+parameters+"}"), claim("c", many, inClass))
	}
	judge(t,
		given("one disk", shared, ebs("vol-1")),
		given("a disk on each node", "", ebs("local-ebs://dev/xvdb"), claim("c", many, "volumeName: v")),
		given("Vultr's disks", shared, of("block.csi.vultr.com", "storage_type: block")...),
		given("Vultr's file system", "", of("block.csi.vultr.com", "storage_type: vfs")...),
		given("Synology's default", shared, of("csi.san.synology.com", "")...),
		given("Synology's shares", "", of("csi.san.synology.com", "protocol: smb")...),
	)
}
