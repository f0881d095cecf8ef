package lab

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/belay-storage/belay/internal/volume"
)

// Source is what an administrator writes to get a volume.
type Source struct {
	// Attributes are a PersistentVolume's, or the parameters of a StorageClass.
	Attributes map[string]string
	// Secret is the data of the Secret that kubelet sends at stage, if there is one.
	Secret map[string]string
	// SecretName, if it is set, is what the volume calls that Secret, rightly or not.
	SecretName string
	// Mode is ReadWriteMany unless it is set.
	Mode corev1.PersistentVolumeAccessMode
	// Size is a quantity, and 1Gi unless it is set. A block volume takes all of it on the disk.
	Size string
	// Raw asks for a block device in place of a filesystem.
	Raw bool
	// Driver is that of a static volume, and volume.Driver unless it is set.
	Driver string
}

// Dummy is the source of the read-only volume with one file.
func Dummy() Source {
	return Source{Attributes: map[string]string{volume.AttributeProfile: volume.DummyProfile}}
}

// With returns the source with one attribute changed.
func (s Source) With(attribute, value string) Source {
	s.Attributes = maps.Clone(s.Attributes)
	s.Attributes[attribute] = value
	return s
}

func (s Source) modes() []corev1.PersistentVolumeAccessMode {
	if s.Mode == "" {
		return []corev1.PersistentVolumeAccessMode{corev1.ReadWriteMany}
	}
	return []corev1.PersistentVolumeAccessMode{s.Mode}
}

func (s Source) capacity() corev1.ResourceList {
	return corev1.ResourceList{corev1.ResourceStorage: resource.MustParse(cmp.Or(s.Size, "1Gi"))}
}

// ClaimSpec returns a claim on a class, with the source's access mode, size and volume mode.
func (s Source) ClaimSpec(class string) corev1.PersistentVolumeClaimSpec {
	spec := corev1.PersistentVolumeClaimSpec{
		StorageClassName: &class, AccessModes: s.modes(), Resources: corev1.VolumeResourceRequirements{Requests: s.capacity()},
	}
	if s.Raw {
		spec.VolumeMode = new(corev1.PersistentVolumeBlock)
	}
	return spec
}

// Volume is a bound claim.
type Volume struct {
	Claim string
	PV    *corev1.PersistentVolume

	tenant *Tenant
}

// ID returns the volume's handle, or its name if it is not a CSI volume.
func (v *Volume) ID() volume.ID {
	if v.PV.Spec.CSI == nil {
		return volume.ID(v.PV.Name)
	}
	return volume.ID(v.PV.Spec.CSI.VolumeHandle)
}

// Folder is the volume's folder on a node.
func (v *Volume) Folder() volume.Folder { return StateDir.Folder(v.ID().Key()) }

func (v *Volume) selector() string { return volumeLabel + "=" + string(v.ID().Key()) }

// names says whether a mount pod's name is that of one of the volume's.
func (v *Volume) names(pod string) bool { return strings.Contains(pod, string(v.ID().Key())) }

// Static makes a PersistentVolume and binds a claim to it.
func (t *Tenant) Static(ctx context.Context, name string, source Source) (*Volume, error) {
	secret, err := t.secret(ctx, name, source)
	if err != nil {
		return nil, err
	}
	pv := &corev1.PersistentVolume{Spec: corev1.PersistentVolumeSpec{
		Capacity: source.capacity(), AccessModes: source.modes(),
		PersistentVolumeSource: corev1.PersistentVolumeSource{CSI: &corev1.CSIPersistentVolumeSource{
			Driver: cmp.Or(source.Driver, volume.Driver), VolumeAttributes: source.Attributes, NodeStageSecretRef: secret,
		}},
	}}
	return t.Bind(ctx, name, pv, newClaim(name, "", source))
}

// Bind creates a PersistentVolume and a claim for it, under names and a handle of the tenant's own.
func (t *Tenant) Bind(ctx context.Context, name string, pv *corev1.PersistentVolume, claim *corev1.PersistentVolumeClaim) (*Volume, error) {
	if pv.Spec.CSI != nil {
		pv.Spec.CSI.VolumeHandle = t.VolumeName(name)
	}
	if err := t.Offer(ctx, name, pv, claim); err != nil {
		return nil, err
	}
	return t.AwaitBound(ctx, name)
}

// VolumeName is the name that Bind gives to the PersistentVolume of a claim.
func (t *Tenant) VolumeName(claim string) string { return t.global(claim) }

// Offer is the first half of Bind, which AwaitBound completes. It leaves the volume's handle as it is.
func (t *Tenant) Offer(ctx context.Context, name string, pv *corev1.PersistentVolume, claim *corev1.PersistentVolumeClaim) error {
	pv.Name, pv.Spec.ClaimRef = t.VolumeName(name), nil
	claim.Name, claim.Namespace, claim.Spec.VolumeName = name, t.Namespace, pv.Name
	pvs := t.cluster.Client.CoreV1().PersistentVolumes()
	if _, err := pvs.Create(ctx, pv, metav1.CreateOptions{}); err != nil {
		return err
	}
	t.deleteAtClose(pvs.Delete, pv.Name)
	// A claim that Kubernetes sees before its volume is available waits up to 15 s for another try.
	err := Await(ctx, pv.Name+" to be available", func() error {
		current, err := pvs.Get(ctx, pv.Name, metav1.GetOptions{})
		if err == nil && current.Status.Phase != corev1.VolumeAvailable {
			return fmt.Errorf("it is %s", current.Status.Phase)
		}
		return err
	})
	if err != nil {
		return err
	}
	_, err = t.cluster.Client.CoreV1().PersistentVolumeClaims(t.Namespace).Create(ctx, claim, metav1.CreateOptions{})
	return err
}

// Dynamic makes a StorageClass, and has a volume provisioned from it.
func (t *Tenant) Dynamic(ctx context.Context, name string, source Source) (*Volume, error) {
	class, err := t.Class(ctx, name, source)
	if err != nil {
		return nil, err
	}
	return t.Provision(ctx, name, class, source)
}

// Provision makes a claim on a class that exists, and waits until it is bound.
func (t *Tenant) Provision(ctx context.Context, name, class string, source Source) (*Volume, error) {
	if err := t.Claim(ctx, name, class, source); err != nil {
		return nil, err
	}
	return t.AwaitBound(ctx, name)
}

// Class makes a StorageClass, and returns its name.
func (t *Tenant) Class(ctx context.Context, name string, source Source) (string, error) {
	secret, err := t.secret(ctx, name, source)
	if err != nil {
		return "", err
	}
	if secret != nil {
		source = source.With("csi.storage.k8s.io/node-stage-secret-name", secret.Name).
			With("csi.storage.k8s.io/node-stage-secret-namespace", secret.Namespace)
	}
	class := &storagev1.StorageClass{
		ObjectMeta: metav1.ObjectMeta{Name: t.global(name)}, Provisioner: volume.Driver, Parameters: source.Attributes,
		AllowVolumeExpansion: new(true),
	}
	classes := t.cluster.Client.StorageV1().StorageClasses()
	t.deleteAtClose(classes.Delete, class.Name)
	_, err = classes.Create(ctx, class, metav1.CreateOptions{})
	return class.Name, err
}

// Claim makes a claim on a StorageClass, with the source's access mode.
func (t *Tenant) Claim(ctx context.Context, name, class string, source Source) error {
	_, err := t.cluster.Client.CoreV1().PersistentVolumeClaims(t.Namespace).Create(ctx, newClaim(name, class, source), metav1.CreateOptions{})
	return err
}

func newClaim(name, class string, source Source) *corev1.PersistentVolumeClaim {
	return &corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: source.ClaimSpec(class)}
}

func (t *Tenant) secret(ctx context.Context, name string, source Source) (*corev1.SecretReference, error) {
	if source.Secret == nil {
		return nil, nil
	}
	secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: name}, StringData: source.Secret}
	_, err := t.cluster.Client.CoreV1().Secrets(t.Namespace).Create(ctx, secret, metav1.CreateOptions{})
	return &corev1.SecretReference{Namespace: t.Namespace, Name: cmp.Or(source.SecretName, name)}, err
}

// AwaitBound waits until a claim has its volume.
func (t *Tenant) AwaitBound(ctx context.Context, name string) (*Volume, error) {
	v, core := &Volume{Claim: name, tenant: t}, t.cluster.Client.CoreV1()
	err := Await(ctx, "the claim "+name+" to be bound", func() error {
		claim, err := core.PersistentVolumeClaims(t.Namespace).Get(ctx, name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		if claim.Status.Phase != corev1.ClaimBound {
			return fmt.Errorf("it is %s", claim.Status.Phase)
		}
		v.PV, err = core.PersistentVolumes().Get(ctx, claim.Spec.VolumeName, metav1.GetOptions{})
		return err
	})
	if err != nil {
		return nil, err
	}
	t.volumes = append(t.volumes, v)
	return v, nil
}

// Attachments returns the volume's VolumeAttachments.
func (v *Volume) Attachments(ctx context.Context) ([]storagev1.VolumeAttachment, error) {
	list, err := v.tenant.cluster.Client.StorageV1().VolumeAttachments().List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	return slices.DeleteFunc(list.Items, func(a storagev1.VolumeAttachment) bool {
		name := a.Spec.Source.PersistentVolumeName
		return name == nil || *name != v.PV.Name
	}), nil
}

// Mounts returns the volume's mount points on a node: staged, published, and for a subPath.
func (v *Volume) Mounts(node Node) ([]string, error) {
	table, err := node.Mounts()
	var points []string
	for _, mount := range table {
		if strings.HasPrefix(mount.Mountpoint, v.StagingPath()) || strings.Contains(mount.Mountpoint+"/", "/"+v.PV.Name+"/") {
			points = append(points, mount.Mountpoint)
		}
	}
	return points, err
}

// AwaitDetached waits until no node has the volume mounted or a mount pod for it.
func (v *Volume) AwaitDetached(ctx context.Context) error {
	return Await(ctx, v.PV.Name+" to be unmounted", func() error { return v.leftovers(ctx, v.mountsLeft, v.podsLeft) })
}

// Unused returns nil if the volume has, at this moment, no mount, mount pod, record or folder.
func (v *Volume) Unused(ctx context.Context) error {
	return v.leftovers(ctx, v.mountsLeft, v.podsLeft, v.recordsLeft, v.foldersLeft)
}

// AwaitNoTrace waits until nothing is left of the volume's use, in the API or on a node.
func (v *Volume) AwaitNoTrace(ctx context.Context) error {
	return Await(ctx, v.PV.Name+" to leave no trace", func() error {
		return v.leftovers(ctx, v.mountsLeft, v.podsLeft, v.attachmentsLeft, v.recordsLeft, v.foldersLeft)
	})
}

func (v *Volume) leftovers(ctx context.Context, finders ...func(context.Context) ([]string, error)) error {
	for _, find := range finders {
		left, err := find(ctx)
		if err != nil {
			return err
		}
		if len(left) > 0 {
			return errors.New("left behind: " + strings.Join(left, ", "))
		}
	}
	return nil
}

func (v *Volume) mountsLeft(context.Context) (left []string, err error) {
	for _, node := range v.tenant.cluster.Nodes() {
		points, err := v.Mounts(node)
		if err != nil {
			return nil, err
		}
		for _, point := range points {
			left = append(left, "the mount "+node.Name+":"+point)
		}
	}
	return left, nil
}

func (v *Volume) podsLeft(ctx context.Context) ([]string, error) {
	pods, err := v.tenant.cluster.ownPods(ctx, metav1.ListOptions{LabelSelector: v.selector()})
	return names(pods), err
}

func (v *Volume) attachmentsLeft(ctx context.Context) (left []string, err error) {
	attachments, err := v.Attachments(ctx)
	for _, attachment := range attachments {
		left = append(left, "the VolumeAttachment to "+attachment.Spec.NodeName)
	}
	return left, err
}

// Records returns the names of the ConfigMaps in which the controller records the volume's attachments.
func (v *Volume) Records(ctx context.Context) ([]string, error) {
	list, err := v.tenant.cluster.Client.CoreV1().ConfigMaps(Namespace).List(ctx, metav1.ListOptions{LabelSelector: v.selector()})
	if err != nil {
		return nil, err
	}
	var records []string
	for _, record := range list.Items {
		records = append(records, record.Name)
	}
	return records, nil
}

func (v *Volume) recordsLeft(ctx context.Context) ([]string, error) {
	left, err := v.Records(ctx)
	for i := range left {
		left[i] = "the ConfigMap " + left[i]
	}
	return left, err
}

func (v *Volume) foldersLeft(context.Context) (left []string, err error) {
	for _, node := range v.tenant.cluster.Nodes() {
		if _, err := os.Lstat(node.Disk(string(v.Folder()))); !errors.Is(err, fs.ErrNotExist) {
			left = append(left, fmt.Sprintf("the folder %s:%s", node.Name, v.Folder()))
		}
	}
	return left, nil
}
