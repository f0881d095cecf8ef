package live

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/belay-storage/belay/internal/kube"
	"github.com/belay-storage/belay/internal/report"
	"github.com/belay-storage/belay/internal/wrap"
)

// The chart's names.
const (
	usualNamespace  = "belay-system"
	holderName      = "belay-holder"
	holderContainer = "holder"
	holderVolume    = "state"
	guardName       = "belay-guard"
	wrapWebhook     = "wrap.guard.belay.dev" //nolint:gosec // A name, and no secret.
)

// followHolder fills in the options from the holder. It is looked for only in a namespace that an
// administrator has named: its image is going to run as root on every node, and anyone can copy its labels.
func (p *Plan) followHolder(ctx context.Context, options *wrap.Options) error {
	namespace := p.BelayNamespace
	// Someone who may not read this is told that nothing keeps the wrap, which errs on the safe side.
	if hooks, err := p.Client.AdmissionregistrationV1().MutatingWebhookConfigurations().Get(ctx, guardName, metav1.GetOptions{}); err == nil {
		for _, hook := range hooks.Webhooks {
			p.guarded = p.guarded || hook.Name == wrapWebhook
			if hook.ClientConfig.Service != nil {
				namespace = cmp.Or(namespace, hook.ClientConfig.Service.Namespace)
			}
		}
	}
	namespace = cmp.Or(namespace, usualNamespace)
	holder, err := kube.Existing(p.Client.AppsV1().DaemonSets(namespace).Get(ctx, holderName, metav1.GetOptions{}))
	if err != nil {
		return fmt.Errorf("read Belay's holder: %w", err)
	} else if holder == nil {
		return fmt.Errorf("nothing was changed, because the DaemonSet %s, which holds the mounts, is not in %s: "+
			"install Belay's chart with holder.enabled=true, or give --belay-namespace", holderName, namespace)
	}
	pod := &holder.Spec.Template.Spec
	container := slices.IndexFunc(pod.Containers, func(c corev1.Container) bool { return c.Name == holderContainer })
	state := slices.IndexFunc(pod.Volumes, func(v corev1.Volume) bool { return v.Name == holderVolume && v.HostPath != nil })
	if container < 0 || state < 0 {
		return fmt.Errorf("nothing was changed, because %s in %s lacks its container %s or its volume %s: install Belay's chart again",
			holderName, namespace, holderContainer, holderVolume)
	}
	settings := &options.Settings
	if dir := pod.Volumes[state].HostPath.Path; cmp.Or(settings.StateDir, dir) != dir {
		return fmt.Errorf("nothing was changed, because the holder's folder is %s, and a wrapper would not find it in %s: leave --state-dir out", dir, settings.StateDir)
	}
	settings.StateDir, settings.PullPolicy = pod.Volumes[state].HostPath.Path, pod.Containers[container].ImagePullPolicy
	if settings.Image == "" {
		settings.Image = pod.Containers[container].Image
		if len(options.PullSecrets) == 0 {
			if options.PullSecrets, err = p.holdersSecrets(ctx, holder); err != nil {
				return err
			}
		}
	}
	if err := p.keepAccountsSecrets(ctx, options); err != nil {
		return err
	}
	if !p.guarded {
		p.Notes = append(p.Notes, "Belay's guard is not installed, so the driver's next upgrade can undo the wrap, and sever its mounts")
	}
	return p.noteNodesWithout(ctx, holder)
}

// holdersSecrets returns those of the holder's pull secrets that the driver's namespace has too. That the
// image is on the nodes today is not enough: a new node lacks it, and kubelet may ask for the right to it.
func (p *Plan) holdersSecrets(ctx context.Context, holder *appsv1.DaemonSet) (names []string, err error) {
	var missing []string
	for _, reference := range holder.Spec.Template.Spec.ImagePullSecrets {
		secret, err := kube.Existing(p.Client.CoreV1().Secrets(p.Namespace).Get(ctx, reference.Name, metav1.GetOptions{}))
		switch {
		case err != nil:
			return nil, fmt.Errorf("look for the Secret that pulls Belay's image (--image-pull-secret names it without looking): %w", err)
		case secret == nil:
			missing = append(missing, reference.Name)
		default:
			names = append(names, reference.Name)
		}
	}
	if len(names) == 0 && len(missing) > 0 && !wrap.Runs(&p.before.Spec.Template.Spec) {
		return nil, fmt.Errorf("nothing was changed, because the driver could not start without Belay's image, and %s lacks the Secret that pulls it (%s): "+
			"copy it from %s, or give --image-pull-secret or --image", p.Namespace, report.Enumerate(missing), holder.Namespace)
	}
	return names, nil
}

// keepAccountsSecrets names the service account's pull secrets too. A pod gets them only if it names none itself.
func (p *Plan) keepAccountsSecrets(ctx context.Context, options *wrap.Options) error {
	pod := &p.before.Spec.Template.Spec
	if len(options.PullSecrets) == 0 || len(pod.ImagePullSecrets) > 0 {
		return nil
	}
	account, err := kube.Existing(p.Client.CoreV1().ServiceAccounts(p.Namespace).Get(ctx, cmp.Or(pod.ServiceAccountName, "default"), metav1.GetOptions{}))
	if err != nil {
		return fmt.Errorf("read the driver's service account for its pull secrets: %w", err)
	} else if account != nil {
		for _, secret := range account.ImagePullSecrets {
			options.PullSecrets = append(options.PullSecrets, secret.Name)
		}
	}
	return nil
}

func (p *Plan) noteNodesWithout(ctx context.Context, holder *appsv1.DaemonSet) error {
	holders, err := Target{Client: p.Client, Namespace: holder.Namespace, Name: holder.Name}.pods(ctx, holder)
	if err != nil {
		return err
	}
	plugins, err := p.pods(ctx, p.before)
	if err != nil {
		return err
	}
	held := map[string]bool{"": true}
	for _, pod := range holders {
		held[pod.Spec.NodeName] = held[pod.Spec.NodeName] || isReady(pod)
	}
	var without []string
	for _, pod := range plugins {
		if !held[pod.Spec.NodeName] {
			without = append(without, pod.Spec.NodeName)
		}
	}
	if slices.Sort(without); len(without) > 0 {
		p.Notes = append(p.Notes, "No holder is ready on "+report.Enumerate(without)+", so mounts that are made there meanwhile are not kept")
	}
	return nil
}
