package check

import (
	"fmt"
	"strings"
	"testing"
)

const asks = "{resources: {requests: {storage: 5Gi}}}"

func cnpg(name string, spec ...string) string {
	return custom("postgresql.cnpg.io/v1", "Cluster", name, "instances: 2, storage: {size: 5Gi}", fields(spec...))
}

func elastic(nodeSet string, spec ...string) string {
	return custom("elasticsearch.k8s.elastic.co/v1", "Elasticsearch", "x", "nodeSets: [{"+fields("name: a, count: 1", nodeSet)+"}]", fields(spec...))
}

func prometheus(name string, spec ...string) string {
	return custom("monitoring.coreos.com/v1", "Prometheus", name, spec...)
}

const prometheusDisk = "storage: {volumeClaimTemplate: {spec: " + asks + "}}"

func TestTheClaimsOfEachOperator(t *testing.T) {
	knowledge := &Knowledge{}
	if err := knowledge.Extend(builtinOperators); err != nil {
		t.Fatal(err)
	}
	const pxc, replsets = "pxc: {size: 1, volumeSpec: {persistentVolumeClaim: " + asks + "}}", "replsets: [{name: rs0, size: 1, volumeSpec: {persistentVolumeClaim: " + asks + "}}]"
	const instances = "instances: [{name: a, dataVolumeClaimSpec: " + asks + "}]"
	for resource, want := range map[string]string{
		cnpg("x", "walStorage: {pvcTemplate: "+asks+"}"):                                                        "x-1 5Gi goes, x-2 5Gi goes, x-1-wal 5Gi goes, x-2-wal 5Gi goes",
		custom("acid.zalan.do/v1", "postgresql", "x", "numberOfInstances: 1, volume: {size: 5Gi}"):              "pgdata-x-0 5Gi goes",
		custom("postgres-operator.crunchydata.com/v1", "PostgresCluster", "x", instances):                       "x-a-*-pgdata 5Gi goes",
		custom("pgv2.percona.com/v2", "PerconaPGCluster", "x", instances):                                       "x-a-*-pgdata 5Gi stays",
		custom("pgv2.percona.com/v2", "PerconaPGCluster", "x, finalizers: [percona.com/delete-pvc]", instances): "x-a-*-pgdata 5Gi goes",
		elastic(""): "elasticsearch-data-x-es-a-0 1Gi goes",
		elastic("", "volumeClaimDeletePolicy: DeleteOnScaledownOnly"):                         "elasticsearch-data-x-es-a-0 1Gi stays",
		elastic("podTemplate: {spec: {volumes: [{name: elasticsearch-data, emptyDir: {}}]}}"): "",
		prometheus("x"):                 "",
		prometheus("x", prometheusDisk): "prometheus-x-db-prometheus-x-0 5Gi stays",
		prometheus("x", prometheusDisk, "persistentVolumeClaimRetentionPolicy: {whenDeleted: Delete}"):                                   "prometheus-x-db-prometheus-x-0 5Gi goes",
		custom("monitoring.coreos.com/v1", "Alertmanager", "x", "storage: {volumeClaimTemplate: {metadata: {name: d}, spec: "+asks+"}}"): "d-alertmanager-x-0 5Gi stays",
		custom("kafka.strimzi.io/v1", "KafkaNodePool", "p, labels: {strimzi.io/cluster: x}",
			"replicas: 1, storage: {type: jbod, volumes: [{id: 0, type: persistent-claim, size: 5Gi, deleteClaim: true}, {id: 1, type: persistent-claim, size: 1Gi}]}"): "data-0-x-p-* 5Gi goes, data-1-x-p-* 1Gi stays",
		custom("kafka.strimzi.io/v1beta2", "Kafka", "x", "kafka: {replicas: 1, storage: {type: persistent-claim, size: 5Gi}}"): "data-x-kafka-0 5Gi stays",
		custom("rabbitmq.com/v1beta1", "RabbitmqCluster", "x"):                                                                 "persistence-x-server-0 10Gi goes",
		custom("rabbitmq.com/v1beta1", "RabbitmqCluster", "x", "persistence: {storage: '0'}"):                                  "",
		custom("k8s.mariadb.com/v1alpha1", "MariaDB", "x", "storage: {size: 5Gi}"):                                             "storage-x-0 5Gi stays",
		custom("k8s.mariadb.com/v1alpha1", "MariaDB", "x", "storage: {ephemeral: yes}"):                                        "",
		custom("pxc.percona.com/v1", "PerconaXtraDBCluster", "x", pxc):                                                         "datadir-x-pxc-0 5Gi stays",
		custom("pxc.percona.com/v1", "PerconaXtraDBCluster", "x, finalizers: [a, percona.com/delete-pxc-pvc]", pxc):            "datadir-x-pxc-0 5Gi goes",
		custom("ps.percona.com/v1", "PerconaServerMySQL", "x", strings.Replace(pxc, "pxc", "mysql", 1)):                        "datadir-x-mysql-0 5Gi stays",
		custom("psmdb.percona.com/v1", "PerconaServerMongoDB", "x, finalizers: [percona.com/delete-psmdb-pvc]", replsets):      "mongod-data-x-rs0-0 5Gi goes",
		custom("mongodbcommunity.mongodb.com/v1", "MongoDBCommunity", "x",
			"members: 1, statefulSet: {spec: {volumeClaimTemplates: [{metadata: {name: data-volume}, spec: "+asks+"}]}}"): "data-volume-x-0 5Gi stays, logs-volume-x-0 2G stays",
	} {
		set := parse(t, resource)
		var claims []string
		for _, m := range NewOwnership(set, knowledge).Makes(set.All()[0]) {
			for replica := range m.Replicas {
				claims = append(claims, fmt.Sprintf("%s %s %s", m.Name(replica), m.Spec.Resources.Requests.Storage(), map[bool]string{true: "goes", false: "stays"}[m.GoWithOwner]))
			}
		}
		if got := strings.Join(claims, ", "); got != want {
			t.Errorf("%s:\n got %q\nwant %q", resource, got, want)
		}
	}
}

func TestOperatorsThatLeaveDataOffTheirClaims(t *testing.T) {
	const ephemeral, disk = "data-on-ephemeral:warning", "volumeClaimTemplates: [{metadata: {name: disk}}]"
	const emptyDir = "podTemplate: {spec: {volumes: [{name: elasticsearch-data, emptyDir: {}}]}}"
	judge(t,
		given("another name", "claim-template-unmounted:warning", elastic(disk)),
		given("the right name", "", elastic(strings.Replace(disk, "disk", "elasticsearch-data", 1))),
		given("mounted by hand", "", elastic(disk+", podTemplate: {spec: {containers: [{name: elasticsearch, volumeMounts: [{name: disk}]}]}}")),
		given("an emptyDir", ephemeral, elastic(emptyDir)),
		given("for nodes without data", "", elastic(emptyDir+", config: {node.roles: []}")),
		given("no storage", "data-on-ephemeral:info", prometheus("x")),
		given("no storage for a month", ephemeral, prometheus("x", "retention: 30d")),
		given("the metrics go elsewhere", "", prometheus("x", "retention: 1d, remoteWrite: [{url: u}]")),
		given("an emptyDir beside the template", ephemeral, prometheus("x", strings.Replace(prometheusDisk, "{", "{emptyDir: {}, ", 1))),
		given("Kafka", ephemeral, custom("kafka.strimzi.io/v1", "KafkaNodePool", "p", "storage: {type: ephemeral}")),
	)
}

func TestChangesToAnOperatorsResource(t *testing.T) {
	definition := object("CustomResourceDefinition", "clusters.postgresql.cnpg.io", "spec: {}")
	judgeChanges(t,
		changeCase{"it goes", lost, list(cnpg("x")), nil},
		changeCase{"it is renamed", lost, list(cnpg("x")), list(cnpg("y"))},
		changeCase{"it is kept", "", list(cnpg(annotated("x", "helm.sh/resource-policy: keep"))), nil},
		changeCase{"its class retains", perhapsLost, list(class("s", "p", "reclaimPolicy: Retain"), cnpg("x", "storage: {storageClass: s}")), nil},
		changeCase{"its definition goes", lost, list(definition, cnpg("x")), list(cnpg("x"))},
		changeCase{"another group's Cluster", "", list(custom("example.com/v1", "Cluster", "x")), nil},
		changeCase{"a replica goes", "", list(cnpg("x")), list(cnpg("x", "instances: 1"))},
		changeCase{"it shrinks", "claim-shrunk:error", list(cnpg("x")), list(cnpg("x", "storage: {size: 1Gi}"))},
		changeCase{"its claims stay", "", list(prometheus("x", prometheusDisk)), nil},
		changeCase{"and are not found again", "claim-replaced:warning", list(prometheus("x", prometheusDisk)), list(prometheus("y", prometheusDisk))},
		changeCase{"its storage goes", "mount-removed:error", list(prometheus("x", prometheusDisk)), list(prometheus("x"))},
		changeCase{"its template gets a name", "claim-replaced:error", list(prometheus("x", prometheusDisk)),
			list(prometheus("x", strings.Replace(prometheusDisk, "{spec", "{metadata: {name: d}, spec", 1)))},
		changeCase{"the operator moves the data", "", list(elastic("")), list(elastic("name: b"))},
	)
}

func TestUsersDescribeTheirOwnOperators(t *testing.T) {
	knowledge := BuiltinKnowledge()
	entry := func(claim string) []byte {
		return []byte("{version: 1, operators: [{product: Ledger, kinds: [Ledger.example.com], claims: [{name: '{metadata.name}-{n}', " + claim + "}]}]}")
	}
	for _, mistake := range []string{"size: '{sepc.size}'", "each: [spec.disks]", "deletedIf: [disk.purge]", "delete: true", "name: ''"} {
		if err := knowledge.Extend(entry(mistake)); err == nil {
			t.Errorf("%s was accepted", mistake)
		}
	}
	if err := knowledge.Extend(entry("each: [disk in spec.disks], deletedIf: [disk.purge=true]")); err != nil {
		t.Fatal(err)
	}
	for spec, want := range map[string]string{"disks: [{purge: true}]": lost, "disks: [{purge: false}]": ""} {
		if got := outcome(t, Compare(parse(t, custom("example.com/v1", "Ledger", "l", spec)), parse(t, service), knowledge)); got != want {
			t.Errorf("%s: got %q, want %q", spec, got, want)
		}
	}
}
