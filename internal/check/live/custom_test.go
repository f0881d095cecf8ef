package live

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"

	"github.com/belay-storage/belay/internal/check"
	"github.com/belay-storage/belay/internal/check/whatif"
)

func TestDeletionsInAClusterFollowDeployersAndOperators(t *testing.T) {
	group := func(name string) string {
		return fmt.Sprintf(`{"name": %q, "versions": [{"groupVersion": "%[1]s/v1", "version": "v1"}], "preferredVersion": {"groupVersion": "%[1]s/v1", "version": "v1"}}`, name)
	}
	resource := func(group, name, kind string) string {
		return fmt.Sprintf(`{"groupVersion": "%s/v1", "resources": [{"name": %q, "kind": %q, "namespaced": true}]}`, group, name, kind)
	}
	const flux = "kustomize.toolkit.fluxcd.io"
	answers := map[string]string{
		"/apis":                  `{"groups": [` + group(flux) + "," + group("acid.zalan.do") + "," + group("argoproj.io") + `]}`,
		"/apis/" + flux + "/v1":  resource(flux, "kustomizations", "Kustomization"),
		"/apis/acid.zalan.do/v1": resource("acid.zalan.do", "postgresqls", "postgresql"),
		"/apis/argoproj.io/v1":   resource("argoproj.io", "applications", "Application"),

		"/apis/" + flux + "/v1/kustomizations":     `{"metadata": {"continue": "more"}, "items": []}`,
		"/apis/" + flux + "/v1/kustomizationsmore": `{"items": [{"metadata": {"name": "apps", "namespace": "flux-system"}, "spec": {"prune": true}}]}`,
		"/apis/acid.zalan.do/v1/postgresqls": `{"items": [{"metadata": {"name": "db", "namespace": "shop",
			"labels": {"` + flux + `/name": "apps"}}, "spec": {"volume": {"size": "1Gi"}}}]}`,
		"/api/v1/persistentvolumeclaims": `{"items": [{"metadata": {"name": "pgdata-db-0", "namespace": "shop"}, "status": {"phase": "Bound"}},
			{"metadata": {"name": "pgdata-db-old-0", "namespace": "shop"}, "status": {"phase": "Bound"}}]}`,
	}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		if answer, ok := answers[r.URL.Path+r.URL.Query().Get("continue")]; ok {
			fmt.Fprint(w, answer)
		} else if strings.HasSuffix(r.URL.Path, "/applications") {
			w.WriteHeader(http.StatusForbidden)
		} else {
			fmt.Fprint(w, "{}")
		}
	}))
	defer server.Close()
	config, knowledge := &rest.Config{Host: server.URL, QPS: -1}, check.BuiltinKnowledge()
	s, err := Reader{Client: kubernetes.NewForConfigOrDie(config), Metadata: metadata.NewForConfigOrDie(config), Knowledge: knowledge}.Read(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	if len(s.Unseen) != 1 || !strings.Contains(s.Unseen[0], "Not allowed to list applications.argoproj.io") {
		t.Errorf("unseen: %q", s.Unseen)
	}
	p, err := whatif.New(whatif.Input{Cluster: s.Set, Knowledge: knowledge}).Play(whatif.Event{Action: whatif.Delete, Target: "ks/apps"})
	if err != nil || len(p.Volumes) != 1 || p.Volumes[0].Claim != "shop/pgdata-db-0" || p.Volumes[0].Outcome != whatif.Destroyed {
		t.Errorf("got %+v, %v", p, err)
	}
}
