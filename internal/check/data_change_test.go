package check

import (
	"strings"
	"testing"

	"pgregory.net/rapid"
)

const (
	mismatch, mayMismatch = "data-version-mismatch:error", "data-version-mismatch:warning"
	moved, mayMove        = "data-moved:error", "data-moved:warning"
	pgFolder              = "/var/lib/postgresql/data"
)

func TestWhichVersionsOpenOldData(t *testing.T) {
	var cases []changeCase
	// In each step, > is one that works, and ! one that does not.
	for _, product := range []struct{ image, path, steps string }{
		{"postgres", pgFolder, "15!17 17!16 9.5!9.6 9.6!10 17!18 15.1>15.9-alpine 15.9>15.1 15>15.4 latest>16"},
		{"timescale/timescaledb", pgFolder, "2.14.2-pg15!2.14.2-pg16 2.14.2-pg16>3.0.0-pg16"},
		{"citusdata/citus", pgFolder, "12.1>13.0 12.1-pg15!12.1-pg16"},
		{"bitnami/postgresql", "/bitnami/postgresql", "15.4.0-debian-11-r1!16.0.0"},
		{"mysql", "/var/lib/mysql", "5.7>8.0 8.0>8.4 8.4>9.1 8>8.0 5.7!8.4 5.7!8 8.0!9 8.0!5.7 8.4!8.0"},
		{"mariadb", "/var/lib/mysql", "10.6>11.4 10.11.9>10.11.8 11.4!10.11 10.11!10.6"},
		{"mongo", "/data/db", "4.4>5.0 6>7 4>5 8.0>8.2 4.2!5.0 4.0!4.4 5!7 7!6"},
		{"elasticsearch", "/usr/share/elasticsearch/data", "7.17.9>8.19.0 8.1.0>8.19.0 7.10.2!8.1.0 6.8.0!8.1.0 8.19.3!8.18.2"},
		{"rabbitmq", "/var/lib/rabbitmq", "3.13-management>4.1 3.12>3.13 3>4 3.11!3.13 3.12!4.0"},
		{"redis", "/data", "6>8 8>7.4 7.2!6.2"},
		{"neo4j", "/data", "4.4!5.26 5.26>2025.01"},
		{"getmeili/meilisearch", "/meili_data", "v1.11.1>v1.11.3 v1.11.3!v1.13.3"},
		{"nextcloud", "/var/www/html", "29>30-apache 28!30 30!29"},
		{"grafana/grafana", "/var/lib/grafana", "9.0.0>12.0.0"},
	} {
		for step := range strings.FieldsSeq(product.steps) {
			from, to, refused := strings.Cut(step, "!")
			want := mismatch
			if !refused {
				from, to, _ = strings.Cut(step, ">")
				want = ""
			}
			cases = append(cases, changeCase{
				product.image + " " + step, want, list(database(product.image+":"+from, product.path)), list(database(product.image+":"+to, product.path)),
			})
		}
	}
	judgeChanges(t, cases...)
}

// initially is an init container that mounts the data.
func initially(image string, rest ...string) string {
	return strings.Replace(runs(image, pgFolder, rest...), "containers: [{name: main", "initContainers: [{name: first", 1)
}

func TestANewVersionOnTheSameVolume(t *testing.T) {
	pg := func(image string, rest ...string) []string { return list(database(image, pgFolder, rest...)) }
	set := func(image string) []string {
		return list(workload("StatefulSet", "db", template(), runs(image, pgFolder)))
	}
	after := func(first string) []string {
		return list(recreated("db", first, runs("postgres:17", pgFolder), on("c")))
	}
	job := func(claim string) string {
		return workload("Job", "j", "", "restartPolicy: Never", runs("tianon/postgres-upgrade:15-to-17", "/data"), on(claim))
	}
	meili := func(tag string, rest ...string) []string {
		return list(database("getmeili/meilisearch:"+tag, "/meili_data", rest...))
	}
	old := pg("postgres:15")
	judgeChanges(t, []changeCase{
		{"a claim template", mismatch, set("postgres:15"), set("postgres:17")},
		{"variables from a Secret", mismatch, pg("postgres:15", hiddenVariables), pg("postgres:17", hiddenVariables)},
		{"the same folder by name", mismatch, pg("postgres:15", variables("PGDATA="+pgFolder+"/pg")), pg("postgres:18", variables("PGDATA="+pgFolder+"/pg"))},
		{"the mount that 18 wants", mismatch, old, list(database("postgres:18", "/var/lib/postgresql"))},
		{"a folder for each version", mismatch, list(database("postgres:18", "/var/lib/postgresql")), list(database("postgres:19", "/var/lib/postgresql"))},
		{"another build", mismatch, old, pg("pgvector/pgvector:pg17")},
		{"another build of the same version", "", old, pg("pgvector/pgvector:pg15")},
		{"the newest", mayMismatch, old, pg("postgres")},
		{"a mirror", mayMismatch, pg("mirror/postgres:15"), pg("mirror/postgres:16")},
		{"a build's own numbers", "", pg("team/postgres:1.2"), pg("team/postgres:2.0")},
		{"a build's dates", "", pg("team/postgres:20250101"), pg("team/postgres:20250202")},
		{"a folder that is not shown", mayMismatch, list(database("postgres:15", "/srv", hiddenVariables)), list(database("postgres:16", "/srv", hiddenVariables))},
		{"data that was never on the volume", "", list(database("postgres:15", "/srv")), list(database("postgres:16", "/srv"))},
		{"no volume", "", list(database("postgres:15", "")), list(database("postgres:16", ""))},
		{"a client", "", pg("postgres:15", "command: [pg_dump]"), pg("postgres:16", "command: [pg_dump]")},
		{"a new claim", "claim-replaced:error", old, list(recreated("db", runs("postgres:17", pgFolder), on("d")))},
		{"the same folder by a subPath", mismatch, pg("postgres:15", variables("PGDATA="+pgFolder+"/pg")), list(database("postgres:17", pgFolder+", subPath: pg"))},
		{"a new folder", moved, old, pg("postgres:17", variables("PGDATA="+pgFolder+"/17"))},
		{"an image that upgrades", "", old, pg("pgautoupgrade/pgautoupgrade:17-alpine")},
		{"but not downwards", mismatch, old, pg("pgautoupgrade/pgautoupgrade:14-alpine")},
		{"an init container that upgrades", "", old, after(initially("pgautoupgrade/pgautoupgrade:17-alpine"))},
		{"one that does not", mismatch, old, after(initially("busybox", "command: [chown, -R, '999', /var/lib/postgresql]"))},
		{"a job that upgrades", "", old, append(pg("postgres:17"), job("c"))},
		{"a job on another claim", mismatch, old, append(pg("postgres:17"), job("d"))},
		{"a job that has run", mismatch, append(pg("postgres:15"), job("c")), append(pg("postgres:17"), job("c"))},
		{"a variable that upgrades", "", meili("v1.13"), meili("v1.14", variables("MEILI_EXPERIMENTAL_DUMPLESS_UPGRADE=true"))},
		{"one that may", mayMismatch, meili("v1.13", hiddenVariables), meili("v1.14", hiddenVariables)},
	}...)
}

func TestAFolderThatMovesInsideItsVolume(t *testing.T) {
	pg := func(path string, rest ...string) []string { return list(database("postgres:16", path, rest...)) }
	own := func(path string, rest ...string) []string { return list(database("team/shop:1", path, rest...)) }
	const unseen = "envFrom: [{configMapRef: {name: m}}]"
	below := variables("PGDATA=" + pgFolder + "/pgdata")
	judgeChanges(t, []changeCase{
		{"a new variable", moved, pg(pgFolder), pg(pgFolder, below)},
		{"a variable goes", moved, pg(pgFolder, below), pg(pgFolder)},
		{"it may have gone into a Secret", "", pg(pgFolder, below), pg(pgFolder, hiddenVariables)},
		{"it may have come from one", mayMove, pg(pgFolder, hiddenVariables), pg(pgFolder, below, hiddenVariables)},
		{"the default is spelled out", "", pg(pgFolder), pg(pgFolder, variables("PGDATA="+pgFolder+"/"))},
		{"the mount and the variable move together", "", pg(pgFolder, below), pg("/srv", variables("PGDATA=/srv/pgdata"))},
		{"a subPath takes the variable's place", "", pg("/srv", variables("PGDATA=/srv/pgdata")), pg(pgFolder + ", subPath: pgdata")},
		{"only the mount moves", moved, pg(pgFolder, below), pg(pgFolder+"/pgdata", below)},
		{"or at the same path", "", pg(pgFolder, below), pg(pgFolder + ", subPath: pgdata")},
		{"a new subPath is told once", "claim-replaced:error", pg(pgFolder), pg(pgFolder + ", subPath: a")},
		{"another publisher's layout", moved, list(database("bitnami/postgresql:16", "/bitnami/postgresql")), pg(pgFolder)},
		{"that layout is kept", "", list(database("bitnami/postgresql:16", "/bitnami/postgresql")), pg("/srv", variables("PGDATA=/srv/data"))},
		{"a flag", moved, list(database("mysql:8", "/var/lib/mysql")), list(database("mysql:8", "/var/lib/mysql", "args: [--datadir=/var/lib/mysql/db]"))},
		{"a second folder", moved, list(database("zookeeper", "/data", variables("ZOO_DATA_LOG_DIR=/data/a"))), list(database("zookeeper", "/data", variables("ZOO_DATA_LOG_DIR=/data/b")))},
		{"an application", moved, list(database("n8nio/n8n:1.5.0", "/home/node")), list(database("n8nio/n8n:1.5.0", "/home/node/.n8n"))},
		{"a new version's folder, and a ConfigMap", mayMove, list(database("n8nio/n8n:0.236.0", "/root/.n8n", unseen)), list(database("n8nio/n8n:1.5.0", "/root/.n8n", unseen))},
		{"an init container moves the files", "", pg(pgFolder), list(recreated("db", initially("busybox", "command: [sh, -c, 'mv * pgdata']"), runs("postgres:16", pgFolder, below), on("c")))},
		{"an unknown image", mayMove, own("/srv", variables("SHOP_DATA_DIR=/srv/a")), own("/srv", variables("SHOP_DATA_DIR=/srv/b"))},
		{"its mount moves along", "", own("/srv", variables("SHOP_DATA_DIR=/srv/a")), own("/mnt", variables("SHOP_DATA_DIR=/mnt/a"))},
		{"its logs", "", own("/srv", variables("LOG_DIR=/srv/a")), own("/srv", variables("LOG_DIR=/srv/b"))},
	}...)

	// A cluster's ConfigMaps are not read.
	configured := database("postgres:16", pgFolder, unseen)
	files := parse(t, configured, object("ConfigMap", "m", "data: {PGDATA: "+pgFolder+"/pgdata}"))
	if got := outcome(t, Compare(parse(t, configured), files, BuiltinKnowledge())); got != "" {
		t.Errorf("a variable that only the new state shows: %q", got)
	}
}

func TestAPatchReleaseAlwaysOpensTheData(t *testing.T) {
	upgrades := BuiltinKnowledge().upgrades
	rapid.Check(t, func(t *rapid.T) {
		u := rapid.SampledFrom(upgrades).Draw(t, "product")
		number := rapid.IntRange(0, 20)
		old := version(rapid.SliceOfN(number, 3, 3).Draw(t, "old"))
		next := version{old[0], old[1], number.Draw(t, "patch")}
		if short := old[:rapid.IntRange(1, 3).Draw(t, "numbers")]; u.refuses(old, next) || u.refuses(short, next) || u.refuses(old, short) {
			t.Errorf("%v refuses a step among %v, %v and %v", u.Products, old, short, next)
		}
	})
}
