package scene

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/belay-storage/belay/internal/kube"
	"github.com/belay-storage/belay/internal/report"
	"github.com/belay-storage/belay/internal/volume"
)

// Label is "true" on a node that drills may disturb. On a drill's namespace it names the run.
const Label = "belay.dev/drill"

// Cluster is what both a drill and the clean-up after it need.
type Cluster struct {
	Config   *rest.Config
	Client   kubernetes.Interface
	Commands Commands
	// Patience is how long any one thing may take.
	Patience time.Duration
}

// Setup is what the operator chose.
type Setup struct {
	Cluster
	// Run names the namespaces of one invocation.
	Run     string
	Context string
	Class   string
	Image   string
	Size    resource.Quantity
	// Nodes, if any, are the only ones to use. The first that is labelled gets the faults.
	Nodes []string
	Seed  uint64
	// Count is how many claims are made at once. A quarter as many pods are.
	Count int
	// Bandwidth is the bytes a second that the class should hold a pod's writes to, or 0.
	Bandwidth int64
}

// Site is a Setup, with what the cluster says about it.
type Site struct {
	Setup
	StorageClass *storagev1.StorageClass
	// Node runs the writers, and gets the faults if it is Labelled. Others are where pods may move.
	Node     string
	Labelled bool
	Others   []string
	// CSI says that the node has the class's driver, and Attaches that the driver has an attach step.
	CSI, Attaches bool
	// Ephemeral says that the class serves only claims that a pod owns.
	Ephemeral bool
}

// Survey only reads.
func Survey(ctx context.Context, setup Setup) (site Site, err error) {
	site.Setup = setup
	storage := setup.Client.StorageV1()
	if site.StorageClass, err = storage.StorageClasses().Get(ctx, setup.Class, metav1.GetOptions{}); err != nil {
		return site, fmt.Errorf("read the storage class: %w", err)
	}
	driver := site.StorageClass.Provisioner
	if driver == "kubernetes.io/no-provisioner" {
		return site, fmt.Errorf("the class %s makes no volumes, and a drill uses none but its own", setup.Class)
	}
	if err := site.refuseStrangers(ctx); err != nil {
		return site, err
	}
	site.Ephemeral = site.IsBelay() && volume.Kind(site.StorageClass.Parameters[volume.AttributeKind]) == volume.KindScratch
	if err := site.chooseNodes(ctx); err != nil {
		return site, err
	}
	node, err := storage.CSINodes().Get(ctx, site.Node, metav1.GetOptions{})
	if err != nil && !apierrors.IsNotFound(err) {
		return site, fmt.Errorf("read the drivers of %s: %w", site.Node, err)
	}
	site.CSI = err == nil && slices.ContainsFunc(node.Spec.Drivers, func(d storagev1.CSINodeDriver) bool { return d.Name == driver })
	if strings.HasPrefix(driver, "kubernetes.io/") {
		return site, nil
	}
	switch object, err := storage.CSIDrivers().Get(ctx, driver, metav1.GetOptions{}); {
	case err == nil:
		site.CSI, site.Attaches = true, object.Spec.AttachRequired == nil || *object.Spec.AttachRequired
	case apierrors.IsNotFound(err):
		site.Attaches = site.CSI
	default:
		return site, fmt.Errorf("read the CSIDriver: %w", err)
	}
	return site, nil
}

// IsBelay says whether the class is of Belay's own driver.
func (s *Site) IsBelay() bool { return s.StorageClass.Provisioner == volume.Driver }

// refuseStrangers fails if a new claim could bind to a volume that exists, and may have somebody's data.
func (s *Site) refuseStrangers(ctx context.Context) error {
	var free []string
	err := kube.EachVolume(ctx, s.Client, func(pv *corev1.PersistentVolume) {
		if pv.Spec.StorageClassName == s.Class && pv.Spec.ClaimRef == nil && pv.DeletionTimestamp == nil {
			free = append(free, pv.Name)
		}
	})
	if err == nil && len(free) > 0 {
		return fmt.Errorf("the class %s has volumes that any claim may take (%s), and a drill uses none but its own: drill a copy of the class under another name",
			s.Class, report.Enumerate(free))
	}
	return err
}

func (s *Site) chooseNodes(ctx context.Context) error {
	list, err := s.Client.CoreV1().Nodes().List(ctx, metav1.ListOptions{})
	if err != nil {
		return fmt.Errorf("list the nodes: %w", err)
	}
	var fit, labelled []string
	for _, node := range list.Items {
		if takesPods(&node) == nil && node.Labels[corev1.LabelOSStable] != "windows" && (len(s.Nodes) == 0 || slices.Contains(s.Nodes, node.Name)) {
			if fit = append(fit, node.Name); node.Labels[Label] == "true" {
				labelled = append(labelled, node.Name)
			}
		}
	}
	for _, name := range s.Nodes {
		if !slices.Contains(fit, name) {
			return fmt.Errorf("the cluster has no Linux node %s that is Ready and takes pods", name)
		}
	}
	if len(fit) == 0 {
		return fmt.Errorf("none of the %d nodes is Ready and takes pods", len(list.Items))
	}
	// By default the last gets the faults, for the first tends to have the cluster's own pods.
	slices.Reverse(labelled)
	if len(s.Nodes) > 0 {
		fit = slices.Clone(s.Nodes)
		slices.SortFunc(labelled, func(a, b string) int { return slices.Index(fit, a) - slices.Index(fit, b) })
	}
	s.Node, s.Labelled = append(labelled, fit...)[0], len(labelled) > 0
	s.Others = slices.DeleteFunc(fit, func(name string) bool { return name == s.Node })
	return nil
}

// takesPods returns why a node does not.
func takesPods(node *corev1.Node) error {
	for _, taint := range node.Spec.Taints {
		if taint.Effect != corev1.TaintEffectPreferNoSchedule {
			return fmt.Errorf("%s has the taint %s", node.Name, taint.Key)
		}
	}
	if node.Spec.Unschedulable {
		return fmt.Errorf("%s is cordoned", node.Name)
	}
	return isReady(node)
}

func isReady(node *corev1.Node) error {
	if !kube.NodeReady(node) {
		return fmt.Errorf("%s is not Ready", node.Name)
	}
	return nil
}
