# shellcheck shell=bash
# etcd, the API server, the controller manager and the scheduler.

# start_apiserver NAME FLAG...
start_apiserver() {
	# With aggregator routing, webhooks are dialled at their pods' addresses,
	# so cp needs no kube-proxy.
	daemon cp "$1" env GOGC=400 kube-apiserver --etcd-servers=http://127.0.0.1:2379 \
		--advertise-address="$CP_IP" --service-cluster-ip-range="$SERVICES" \
		--authorization-mode=Node,RBAC --enable-admission-plugins=NodeRestriction \
		--admission-control-config-file=/etc/lab/admission.yaml \
		--allow-privileged --enable-aggregator-routing --client-ca-file=/etc/lab/ca.crt \
		--tls-cert-file=/etc/lab/apiserver.crt --tls-private-key-file=/etc/lab/apiserver.key \
		--kubelet-client-certificate=/etc/lab/apiserver.crt --kubelet-client-key=/etc/lab/apiserver.key \
		--kubelet-certificate-authority=/etc/lab/ca.crt --kubelet-preferred-address-types=InternalIP \
		--service-account-issuer=https://kubernetes.default.svc \
		--service-account-key-file=/etc/lab/sa.key --service-account-signing-key-file=/etc/lab/sa.key \
		--enable-priority-and-fairness=false --profiling=false "${@:2}"
}

start_control_plane() {
	local etc grace=50s recheck=60s
	[[ -z ${LAB_IMPATIENT:-} ]] || grace=20s recheck=10s
	etc=$(disk cp)/etc/lab
	make_disk cp
	cert cp admin /O=system:masters/CN=admin
	cert cp apiserver /O=system:masters/CN=kube-apiserver \
		"IP:$CP_IP,IP:10.79.0.1,IP:127.0.0.1,DNS:kubernetes.default.svc"
	cert cp controller-manager /CN=system:kube-controller-manager
	cert cp scheduler /CN=system:kube-scheduler
	new_key "$etc/sa.key"
	cat >"$etc/audit.yaml" <<-END
		apiVersion: audit.k8s.io/v1
		kind: Policy
		omitStages: [RequestReceived]
		rules:
		- {level: Metadata, resources: [{resources: [pods, persistentvolumes, persistentvolumeclaims]}]}
	END

	local limited=[]
	[[ -z ${LAB_QUOTA_RULE:-} ]] ||
		limited='[{resource: pods, matchScopes: [{scopeName: PriorityClass, operator: In, values: [system-node-critical, system-cluster-critical]}]}]'
	cat >"$etc/admission.yaml" <<-END
		apiVersion: apiserver.config.k8s.io/v1
		kind: AdmissionConfiguration
		plugins:
		- name: ResourceQuota
		  configuration: {apiVersion: apiserver.config.k8s.io/v1, kind: ResourceQuotaConfiguration, limitedResources: $limited}
	END

	boot cp
	# A power-off here loses no page cache, so etcd need not wait for the disk.
	daemon cp etcd env GOGC=400 etcd --data-dir /var/lib/etcd --logger zap --unsafe-no-fsync \
		--listen-client-urls http://127.0.0.1:2379 --advertise-client-urls http://127.0.0.1:2379
	start_apiserver apiserver --audit-policy-file=/etc/lab/audit.yaml --audit-log-path=/var/log/audit.log
	POLL=1 wait_for 180 "the API server" kubectl get --raw /readyz
	daemon cp controller-manager env GOGC=400 kube-controller-manager --kubeconfig=/etc/lab/controller-manager.conf \
		--leader-elect=false --secure-port=0 --use-service-account-credentials \
		--service-account-private-key-file=/etc/lab/sa.key --root-ca-file=/etc/lab/ca.crt \
		--kube-api-qps=200 --kube-api-burst=400 --node-monitor-grace-period=$grace \
		--attach-detach-reconcile-sync-period=$recheck \
		--enable-hostpath-provisioner --flex-volume-plugin-dir=/var/lib/flexvolume
	daemon cp scheduler kube-scheduler --kubeconfig=/etc/lab/scheduler.conf \
		--leader-elect=false --secure-port=0
	kubectl create --validate=false -f - >/dev/null <<-END
		apiVersion: storage.k8s.io/v1
		kind: StorageClass
		metadata: {name: shared}
		provisioner: kubernetes.io/host-path
	END
}
