package check

import (
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/belay-storage/belay/internal/manifest"
)

const (
	ephemeral = "data-on-ephemeral:error"
	outside   = "data-outside-mount:error"
)

func database(image, path string, rest ...string) string {
	if path == "" {
		return recreated("db", runs(image, "", rest...))
	}
	return recreated("db", runs(image, path, rest...), on("c"))
}

func TestDatabasesWithoutAVolume(t *testing.T) {
	judge(t,
		given("nothing mounted", ephemeral, database("example.com:5000/library/postgres:16@sha256:00", "")),
		given("an emptyDir", ephemeral, recreated("db", runs("mongo:7", "/data/db"), data("emptyDir: {}"))),
		given("a generic ephemeral volume", ephemeral, recreated("db", runs("mariadb", "/var/lib/mysql"), data("ephemeral: {}"))),
		given("another's build", ephemeral, database("team/mysql:8", "")),
		given("variables from a Secret", ephemeral, database("postgres:16", "", "envFrom: [{secretRef: {name: s}}]")),
		given("the server in a script", ephemeral, database("mongo:7", "", "command: [sh, -ec, 'sleep 1; exec mongod --bind_ip_all']")),
		given("a chart's script", ephemeral, workload("StatefulSet", "db", "", runs("bitnami/mongodb:7", "/bitnami/mongodb", "command: [/scripts/setup.sh]"), data("emptyDir: {}"))),
		given("a client", "", database("postgres:16", "", "command: [sh, -c, 'psql -U postgres']")),
		given("a sleeper", "", database("mysql:8", "", "args: [sleep, infinity]")),
		given("an exporter", "", database("team/postgres-exporter:1", "")),
		given("a gateway", "", database("minio/minio", "", "args: [gateway, s3]")),
		given("a job", "", workload("Job", "j", "", "restartPolicy: Never", runs("postgres:16", ""))),
		given("a node without data", "", database("elasticsearch:8.1", "", "env: [{name: node.roles, value: ingest}]")),
		given("a cache", "", database("redis:7", "")),
		given("a cache that is told to persist", ephemeral, database("redis:7", "", "args: [--appendonly, 'yes']")),
		given("an inline disk", "", recreated("db", runs("mongo:7", "/data/db"), data("gcePersistentDisk: {pdName: d}"))),
	)
}

func TestDatabasesBesideTheirVolume(t *testing.T) {
	const classic, parent = "/var/lib/postgresql/data", "/var/lib/postgresql"
	pgdata := func(dir string) string { return "env: [{name: PGDATA, value: " + dir + "}]" }
	configured := func(text string) []string {
		return []string{object("ConfigMap", "m", "data: {my.cnf: '"+text+"'}"), recreated("db",
			runs("mysql:8", "", "volumeMounts: [{name: data, mountPath: /srv}, {name: conf, mountPath: /etc/mysql/conf.d}]"),
			"volumes: [{name: data, persistentVolumeClaim: {claimName: c}}, {name: conf, configMap: {name: m}}]")}
	}
	judge(t,
		given("17 in place", "", database("postgres:17-alpine", classic+"/")),
		given("17 under its VOLUME", outside, database("postgres:17", parent)),
		given("17 beside its VOLUME", "", database("postgres:17", parent, pgdata(parent+"/pg"))),
		given("18 in place", "", database("postgres:18.1", parent)),
		given("18 in the old place", outside, database("postgres:18", classic)),
		given("18 told the old place", "", database("postgres:18", classic, pgdata(classic+"/pg"))),
		given("an extension's tag", outside, database("timescale/timescaledb:2.23.0-pg18", classic)),
		given("the newest in the old place", "data-outside-mount:warning", database("postgres", classic)),
		given("the newest in place", "", database("postgres:latest", parent)),
		given("an unknown version", "", database("postgres@sha256:00", classic)),
		given("a variable points away", outside, database("postgres:16", classic, pgdata("/pg"))),
		given("a variable of a variable", "", database("postgres:16", "/srv", "env: [{name: A, value: /srv}, {name: PGDATA, value: $(A)/pg}]")),
		given("a variable that is not shown", "", database("postgres:16", "/srv", "env: [{name: PGDATA, valueFrom: {secretKeyRef: {name: s, key: k}}}]")),
		given("variables that are not shown", "", database("postgres:16", "/srv", "envFrom: [{configMapRef: {name: m}}]")),
		given("variables that are shown", outside, object("ConfigMap", "m", "data: {A: b}"), database("postgres:16", "/srv", "envFrom: [{configMapRef: {name: m}}]")),
		given("Bitnami's at the official path", outside, database("bitnami/postgresql:16", classic)),
		given("Bitnami's under its VOLUME", outside, database("mirror/bitnamilegacy/postgresql:16", "/bitnami")),
		given("Bitnami's in place", "", database("bitnami/postgresql:16", "/bitnami/postgresql")),
		given("another's build", "", database("team/postgres:16", "/srv")),
		given("a name that only starts alike", outside, database("mysql:8", "/var/lib/my")),
		given("a flag", "", database("mysql:8", "/srv", "args: [--datadir=/srv/db]")),
		given("a file that may move it", "", configured("datadir = /srv")...),
		given("a file that does not", outside, configured("port = 1")...),
		given("a script that may move it", "", database("mysql:8", "/srv", "command: [bash, -c, 'ln -s /srv /var/lib/mysql && mysqld']")),
		given("MongoDB under its VOLUME", outside, database("mongo:7", "/data")),
		given("a config server", "", database("mongo:7", "/data/configdb", "args: [--configsvr]")),
		given("InfluxDB 1", "", database("influxdb:1.8", "/var/lib/influxdb")),
		given("InfluxDB 2", outside, database("influxdb:2.7", "/var/lib/influxdb")),
		given("an operand", outside, database("minio/minio", "/srv", "args: [server, --console-address, ':9001', /data]")),
		given("a set of drives", "", database("minio/minio", "/srv", "args: [server, 'http://m-{0...3}/srv']")),
		given("a relative path", "", database("cockroachdb/cockroach:v24.1.0", "/cockroach/cockroach-data", "args: [start]")),
		given("a cache beside its own claim", outside, database("redis:7", "/var/lib/redis")),
		given("a cache beside a shared claim", "", claim("c", many), database("redis:7", "/mnt/files")),
		given("a claim that is not mounted", outside, recreated("db", runs("mysql:8", ""), on("c"))),
	)
}

// Each image is tried without a volume, beside one, and on one at the paths that the finding's fix names.
func TestFollowingTheFixEndsTheFinding(t *testing.T) {
	knowledge := BuiltinKnowledge()
	for _, image := range knowledge.images {
		if image.Main.Data == "" || image.Version != nil {
			continue
		}
		reference, args := strings.NewReplacer("*", "", "?", "8").Replace(image.Names[0].text)+":0", ""
		if image.Since != nil {
			reference = strings.TrimSuffix(reference, "0") + image.Since.String()
		}
		if image.Tags != nil {
			reference += strings.ReplaceAll(image.Tags.text, "*", "-")
		}
		if len(image.Subcommands) > 0 && image.Subcommands[0] != "" {
			args = "args: [" + image.Subcommands[0] + "]"
		}
		run := func(paths ...string) []Finding {
			return Run(Input{Files: parse(t, mounted(reference, paths, args)), Knowledge: knowledge})
		}
		if got := outcome(t, run()); (got == ephemeral) == image.Optional {
			t.Errorf("%s without a volume: %q", reference, got)
		}
		astray := run("/elsewhere")
		if got := outcome(t, astray); got != outside {
			t.Errorf("%s beside a volume: %q", reference, got)
			continue
		}
		paths := regexp.MustCompile(`/\S*[^\s.,]`).FindAllString(astray[0].Fix, -1)
		if got := outcome(t, run(paths...)); got != "" {
			t.Errorf("%s on a volume at %s: %q", reference, paths, got)
		}
	}
}

func TestAUserExtendsTheKnowledge(t *testing.T) {
	sample, err := os.ReadFile("testdata/knowledge-v1.yaml")
	if err != nil {
		t.Fatal(err)
	}
	knowledge := &Knowledge{}
	for _, file := range append(builtinFiles(), sample) {
		if err := knowledge.Extend(file); err != nil {
			t.Fatal(err)
		}
	}
	const never = "spec: {attachRequired: false}"
	set := parse(t, database("example.com/team/ledger:3", "/var/lib"), object("CSIDriver", "san.example.com", never), object("CSIDriver", "iscsi.csi.k8s.io", never))
	findings := Run(Input{Files: set, Knowledge: knowledge})
	if got := outcome(t, findings); got != outside+" unfenced-driver:warning" || findings[0].Object.Name != "san.example.com" {
		t.Errorf("got %q", got)
	}
	for text, want := range map[string]string{
		"version: 2\nother: 1":                                                   "version: 1",
		"version: 1\nimage: []":                                                  "line 2",
		"version: 1\ndrivers: [{names: [a], medium: disk}]":                      "want block",
		"version: 1\napplications: [{names: [a], data: ~/a}]":                    "needs home",
		"version: 1\napplications: [{names: [a], data: /a, also: [{holds: b}]}]": "where the data is",
		"version: 1\napplications: [{names: [a], data: /a, external: {A: }}]":    "is missing",
		"version: 1\nupgrades: [{products: [a], every: patch}]":                  "want major",
		"version: 1\nupgrades: [{products: [a], needs: [{to: 2}]}]":              "to and from",
		"version: 1\nimages: [{names: [a]}]":                                     "where the data is",
		"version: 1\nimages: [{names: [a], data: /a, since: new}]":               "not a version",
		"version: 1\nimages: [{names: [a], data: /a, durable: ['(']}]":           "regexp",
	} {
		if err := knowledge.Extend([]byte(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", text, err, want)
		}
	}
}

func FuzzRules(f *testing.F) {
	f.Add(database("postgres:16", "/srv", "command: [sh, -c, 'gosu a postgres -D $(A)']", "env: [{name: A, value: $B}]"), claim("c"))
	f.Add(workload("StatefulSet", "db", template(), runs("minio/minio", "/a", "args: [server, /b]")), workload("StatefulSet", "new", template(), app))
	f.Add(volume("v", disk, exported)+"\n---\n"+claim("c")+"\n---\n"+recreated("w", app, on("c")), recreated("w", app, data("hostPath: {path: /a}")))
	f.Add(database("mongo:4", "/data/db"), database("mongo:7.0", "/data/db, subPath: a", "args: [--dbpath=/data/db/b]"))
	knowledge := BuiltinKnowledge()
	f.Fuzz(func(t *testing.T, old, next string) {
		before, after := manifest.Reader{}.Parse("old", []byte(old)), manifest.Reader{}.Parse("new", []byte(next))
		outcome(t, Run(Input{Files: before, Knowledge: knowledge}))
		outcome(t, Compare(before, after, knowledge))
	})
}
