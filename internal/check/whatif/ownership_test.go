package whatif

import (
	"strings"
	"testing"

	"github.com/belay-storage/belay/internal/check"
	"github.com/belay-storage/belay/internal/manifest"
)

const deployed = `
apiVersion: argoproj.io/v1alpha1
kind: Application
metadata: {name: archive, namespace: argocd, finalizers: [resources-finalizer.argocd.argoproj.io]}
spec: {source: {path: archive}, destination: {namespace: shop}}
---
kind: PersistentVolumeClaim
metadata:
  name: dumps
  namespace: shop
  annotations: {argocd.argoproj.io/sync-options: Prune=false, argocd.argoproj.io/tracking-id: "archive:/PersistentVolumeClaim:shop/dumps"}
spec: {accessModes: [ReadWriteOnce]}
---
{apiVersion: postgresql.cnpg.io/v1, kind: Cluster, metadata: {name: books, namespace: db}, spec: {instances: 2, storage: {size: 1Gi}}}
---
{apiVersion: k8s.mariadb.com/v1alpha1, kind: MariaDB, metadata: {name: wiki, namespace: db}, spec: {storage: {size: 1Gi}}}
---
apiVersion: helm.toolkit.fluxcd.io/v2
kind: HelmRelease
metadata: {name: blog, namespace: flux-system}
spec: {releaseName: blog, targetNamespace: web, values: {persistence: {size: 1Gi}}}
---
{apiVersion: example.com/v1, kind: Ledger, metadata: {name: l, namespace: bank}}
`

func TestDeletionsFollowDeployersAndOperators(t *testing.T) {
	const books = "db/books-1=destroyed? db/books-2=destroyed?"
	knowledge := check.BuiltinKnowledge()
	for _, c := range []struct {
		event           string
		changes         []string
		want, notJudged string
	}{
		{"delete=application/archive", nil, "shop/dumps=destroyed?", ""},
		{"delete=app/archive", []string{"Prune=false", "Delete=false"}, "shop/dumps=safe", ""},
		{"delete=app/archive", []string{"resources-finalizer", "other"}, "shop/dumps=safe", ""},
		{"delete=ns/argocd", nil, "shop/dumps=destroyed?", ""},
		{"delete=app/archive", []string{"{name: books, namespace: db}", "{name: books, namespace: db, labels: {argocd.argoproj.io/instance: archive}}"}, books + " shop/dumps=destroyed?", ""},
		{"delete=cluster/books", nil, books, ""},
		{"delete=crd/clusters.postgresql.cnpg.io", nil, books, ""},
		{"delete=cluster/books", []string{"name: dumps\n  namespace: shop", "name: books-7\n  namespace: db"}, "db/books-7=destroyed?", ""},
		{"delete=mariadb/wiki", nil, "db/storage-wiki-0=safe", ""},
		{"delete=ns/db", nil, books + " db/storage-wiki-0=destroyed?", ""},
		{"delete=hr/blog", nil, "web/blog (persistence)=destroyed?", "blog"},
		{"uninstall=blog", nil, "web/blog (persistence)=destroyed?", "blog"},
		{"delete=hr/blog", []string{"releaseName", "suspend: true, releaseName"}, "web/blog (persistence)=safe", ""},
		{"delete=ns/web", []string{"persistence", "other"}, "", "blog"},
		{"delete=ns/bank", nil, "", "l"},
		{"delete=ledger/l", nil, "", "l"},
		{"node-down=a", nil, "", "blog l books wiki"},
	} {
		files := manifest.Reader{}.Parse("f", []byte(strings.NewReplacer(c.changes...).Replace(deployed)))
		p, err := play(New(Input{Files: files, Knowledge: knowledge}), c.event)
		var names []string
		for _, u := range p.NotJudged {
			names = append(names, u.Object[strings.LastIndex(u.Object, "/")+1:])
		}
		if notJudged := strings.Join(names, " "); err != nil || brief(p) != c.want || notJudged != c.notJudged {
			t.Errorf("%s with %q: got %q without %q (%v), want %q without %q", c.event, c.changes, brief(p), notJudged, err, c.want, c.notJudged)
		}
		var text strings.Builder
		if err := p.WriteText(&text); err != nil || strings.Contains(text.String(), "touches no volume") || strings.Contains(text.String(), "not judged") != (c.notJudged != "") {
			t.Errorf("%s: %v in\n%s", c.event, err, &text)
		}
	}
}
