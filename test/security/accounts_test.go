package security_test

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/belay-storage/belay/internal/fence"
	"github.com/belay-storage/belay/test/lab"
	"github.com/belay-storage/belay/test/lab/suite"
)

const (
	guardAccount    = "belay-guard"
	sentinelAccount = "belay-sentinel"

	core     = "/api/v1/"
	own      = core + "namespaces/" + lab.Namespace + "/"
	leases   = "/apis/coordination.k8s.io/v1/namespaces/" + lab.Namespace + "/leases"
	profiles = "/apis/belay.dev/v1alpha1/fuseprofiles"
	storage  = "/apis/storage.k8s.io/v1/"
	hooks    = "/apis/admissionregistration.k8s.io/v1/"
)

// request is one to the API server. Those that write are dry runs.
type request struct{ method, path, body string }

func get(path string) request         { return request{"GET", path, ""} }
func remove(path string) request      { return request{"DELETE", path, ""} }
func patch(path, body string) request { return request{"PATCH", path, body} }

func create(path, name string) request {
	return request{"POST", path, fmt.Sprintf(`{"metadata":{"name":%q}}`, name)}
}

func (r request) send(ctx context.Context, client kubernetes.Interface) error {
	call := client.Discovery().RESTClient().Verb(r.method).AbsPath(r.path).SetHeader("Content-Type", "application/json")
	switch {
	case strings.HasPrefix(r.body, "["):
		call.SetHeader("Content-Type", string(types.JSONPatchType))
	case r.method == "PATCH":
		call.SetHeader("Content-Type", string(types.MergePatchType))
	}
	if r.method != "GET" {
		call.Param("dryRun", metav1.DryRunAll).Body([]byte(r.body))
	}
	return call.Do(ctx).Error()
}

// byRBAC is in each refusal of the authorizer.
const byRBAC = " cannot "

func wantRefused(t *testing.T, client kubernetes.Interface, because string, requests ...request) {
	t.Helper()
	for _, r := range requests {
		if err := r.send(t.Context(), client); !apierrors.IsForbidden(err) || !strings.Contains(err.Error(), because) {
			t.Errorf("%v returned %v, want a refusal with %q", r, err, because)
		}
	}
}

func wantAllowed(t *testing.T, client kubernetes.Interface, requests ...request) {
	t.Helper()
	for _, r := range requests {
		if err := r.send(t.Context(), client); err != nil {
			t.Errorf("%v: %v", r, err)
		}
	}
}

// podOf returns the running pod of one of Belay's accounts.
func podOf(t *testing.T, account string) *corev1.Pod {
	t.Helper()
	filter := metav1.ListOptions{FieldSelector: "status.phase=Running,spec.serviceAccountName=" + account}
	pods := suite.Must(cluster.Client.CoreV1().Pods(lab.Namespace).List(t.Context(), filter))(t).Items
	if len(pods) == 0 {
		t.Fatalf("no pod runs as %s", account)
	}
	return &pods[0]
}

// as returns a client with a token like the one that kubelet gives to the account's pod.
func as(t *testing.T, account string) kubernetes.Interface {
	t.Helper()
	pod := podOf(t, account)
	token := suite.Must(cluster.Client.CoreV1().ServiceAccounts(lab.Namespace).CreateToken(t.Context(), account, &authenticationv1.TokenRequest{
		Spec: authenticationv1.TokenRequestSpec{BoundObjectRef: &authenticationv1.BoundObjectReference{APIVersion: "v1", Kind: "Pod", Name: pod.Name, UID: pod.UID}},
	}, metav1.CreateOptions{}))(t)
	config := rest.AnonymousClientConfig(cluster.Config())
	config.BearerToken = token.Status.Token
	return suite.Must(kubernetes.NewForConfig(config))(t)
}

// administration is what neither a node nor a tenant may do.
func administration(t *testing.T) []request {
	t.Helper()
	controller := own + "pods/" + podOf(t, lab.ControllerName).Name
	return []request{
		get(own + "secrets/" + guardAccount), get(core + "secrets"),
		get(own + "configmaps"), create(own+"configmaps", "made"),
		create(own+"pods", "made"), remove(controller), patch(controller, "{}"), get(controller + "/exec"), get(controller + "/log"),
		create(own+"serviceaccounts/"+lab.ControllerName+"/token", lab.ControllerName),
		patch(core+"nodes/n1", "{}"),
		create(core+"persistentvolumes", "made"), patch(core+"persistentvolumes/any", "{}"), remove(core + "persistentvolumes/any"),
		create(storage+"volumeattachments", "made"), patch(storage+"volumeattachments/any/status", "{}"), remove(storage + "volumeattachments/any"),
		create(storage+"storageclasses", "made"),
		create(profiles, "made"), patch(profiles+"/dummy", "{}"),
		patch(leases+"/"+lab.ControllerName, "{}"),
	}
}

func TestANodesAccountsReachNoFurther(t *testing.T) {
	ctx := suite.Begin(t)
	aFence := request{"POST", leases, fmt.Sprintf(
		`{"metadata":{"name":%q,"labels":{"belay.dev/fence":"true"}},"spec":{"holderIdentity":"n1"}}`, fence.LeaseName("n2"))}
	for account, because := range map[string]string{lab.PluginName: byRBAC, lab.HolderName: byRBAC, sentinelAccount: "A sentinel may write only"} {
		t.Run(account, func(t *testing.T) {
			client := as(t, account)
			if account != lab.HolderName { // It reads no pod.
				wantAllowed(t, client, get(own+"pods/"+podOf(t, account).Name))
			}
			wantRefused(t, client, byRBAC, administration(t)...)
			if err := aFence.send(ctx, client); err == nil || !strings.Contains(err.Error(), because) {
				t.Errorf("writing a fence returned %v, want a refusal with %q", err, because)
			}
		})
	}
}

func TestTheControllerKeepsToItsNamespace(t *testing.T) {
	suite.Begin(t)
	client, elsewhere := as(t, lab.ControllerName), core+"namespaces/kube-system/"
	wantAllowed(t, client, create(own+"configmaps", "made"))
	wantRefused(t, client, byRBAC,
		get(core+"secrets"), get(own+"secrets"), create(profiles, "made"), patch(profiles+"/dummy", "{}"),
		create(elsewhere+"pods", "made"), remove(elsewhere+"pods/any"), get(elsewhere+"pods/any/exec"), create(elsewhere+"configmaps", "made"),
		remove(elsewhere+"persistentvolumeclaims/any"))
}

func TestTheGuardIsHeldToItsOwnWork(t *testing.T) {
	ctx := suite.Begin(t)
	guard := as(t, guardAccount)
	wantRefused(t, guard, byRBAC, get(core+"secrets"), get(own+"secrets/any"), create(own+"pods", "made"), create(profiles, "made"))

	t.Run("records", func(t *testing.T) {
		const other = own + "configmaps/kube-root-ca.crt"
		wantAllowed(t, guard, create(own+"configmaps", "trash-0123"), create(own+"configmaps", "clock-1"))
		wantRefused(t, guard, "no ConfigMap but the trash's",
			create(own+"configmaps", "mount-0123"), remove(other), request{"PUT", other, `{"metadata":{"name":"kube-root-ca.crt"}}`})
		clock := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "clock-1"}}
		if _, err := guard.CoreV1().ConfigMaps(lab.Namespace).Create(ctx, clock, metav1.CreateOptions{}); !apierrors.IsForbidden(err) {
			t.Errorf("storing the clock's ConfigMap returned %v", err)
		}
	})
	t.Run("webhooks", func(t *testing.T) {
		for _, kind := range []string{"validating", "mutating"} {
			set := func(field, value string) request {
				return patch(hooks+kind+"webhookconfigurations/"+guardAccount, fmt.Sprintf(`[{"op":"add","path":"/webhooks%s","value":%s}]`, field, value))
			}
			wantAllowed(t, guard, set("/0/clientConfig/caBundle", `"YQ=="`))
			wantRefused(t, guard, "only the certificate",
				set("/0/rules/0/resources/-", `"secrets"`), set("/0/clientConfig/service/name", `"other"`),
				set("/0/failurePolicy", `"Fail"`), set("/0/matchConditions", "[]"), set("", "[]"))
		}
	})
	t.Run("taints", func(t *testing.T) {
		const node = core + "nodes/n1"
		taint := func(key string) request {
			return patch(node, fmt.Sprintf(`{"spec":{"taints":[{"key":%q,"effect":"NoExecute"}]}}`, key))
		}
		wantAllowed(t, guard, taint(corev1.TaintNodeOutOfService), taint("belay.dev/stuck-attachment"),
			patch(node, `{"metadata":{"annotations":{"belay.dev/fence-requested":"now"}}}`))
		wantRefused(t, guard, "may not label or cordon",
			taint("other"), patch(node, `{"metadata":{"labels":{"a":"b"}}}`), patch(node, `{"spec":{"unschedulable":true}}`))
	})
	t.Run("pods", func(t *testing.T) {
		tenant := suite.NewTenant(t, "guarded")
		pod := lab.App{Name: "app", Node: cluster.N1}.Pod()
		pod.Finalizers = []string{"belay.dev/test"}
		pod = suite.Must(tenant.Create(ctx, pod))(t)
		deletion := remove(core + "namespaces/" + pod.Namespace + "/pods/" + pod.Name)
		wantRefused(t, guard, "never begin one", deletion)
		suite.Check(t, cluster.Delete(ctx, pod))
		pods := cluster.Client.CoreV1().Pods(pod.Namespace)
		suite.Check(t, guard.CoreV1().Pods(pod.Namespace).Delete(ctx, pod.Name, *metav1.NewDeleteOptions(0)))
		suite.Must(pods.Patch(ctx, pod.Name, types.MergePatchType, []byte(`{"metadata":{"finalizers":null}}`), metav1.PatchOptions{}))(t)
	})
}

func TestATenantCannotAdministerBelay(t *testing.T) {
	ctx := suite.Begin(t)
	const user = "tenant"
	tenant := suite.Own(t, suite.Must(cluster.NewTenantWithTrash(ctx, "tenant"))(t))
	suite.Must(cluster.Client.RbacV1().RoleBindings(tenant.Namespace).Create(ctx, &rbacv1.RoleBinding{
		ObjectMeta: metav1.ObjectMeta{Name: user},
		RoleRef:    rbacv1.RoleRef{Kind: "ClusterRole", Name: "admin"}, Subjects: []rbacv1.Subject{{Kind: rbacv1.UserKind, Name: user}},
	}, metav1.CreateOptions{}))(t)
	config := cluster.Config()
	config.Impersonate.UserName = user
	client := suite.Must(kubernetes.NewForConfig(config))(t)
	suite.Check(t, lab.Await(ctx, "the tenant's rights", func() error {
		return create(core+"namespaces/"+tenant.Namespace+"/configmaps", "made").send(ctx, client)
	}))
	wantRefused(t, client, byRBAC, slices.Concat(administration(t), []request{get(own + "pods"), get(profiles), create(leases, fence.LeaseName("n1"))})...)

	v := suite.Must(tenant.Provision(ctx, "data", lab.DirClass, lab.Source{Size: "1Mi"}))(t)
	suite.Check(t, client.CoreV1().PersistentVolumeClaims(tenant.Namespace).Delete(ctx, v.Claim, metav1.DeleteOptions{}))
	suite.Check(t, cluster.AwaitEvent(ctx, v.PV, "Trashed"))
	rules := clientcmd.ClientConfigLoadingRules{ExplicitPath: cluster.ControlPlane().Disk("/etc/lab/admin.conf")}
	kubeconfig, file := suite.Must(rules.Load())(t), filepath.Join(t.TempDir(), "kubeconfig")
	for _, info := range kubeconfig.AuthInfos {
		info.Impersonate = user
	}
	suite.Check(t, clientcmd.WriteToFile(*kubeconfig, file))
	for _, args := range [][]string{
		{"trash", "list", "-n", tenant.Namespace}, {"trash", "keep", v.PV.Name}, {"trash", "purge", "--yes", v.PV.Name}, {"fence", "--yes", "n1"},
	} {
		if _, err := cluster.Belay(ctx, append(args, "--kubeconfig", file)...); !strings.Contains(fmt.Sprint(err), "forbidden") {
			t.Errorf("belay %q returned %v, want a refusal", args, err)
		}
	}
	// The volume is still there for an administrator to purge.
	suite.Must(cluster.Belay(ctx, "trash", "purge", "--yes", v.PV.Name))(t)
}
