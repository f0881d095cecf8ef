# shellcheck shell=bash
# The cluster's certificates and kubeconfigs.

new_key() { openssl ecparam -name prime256v1 -genkey -noout -out "$1"; }

# cert MACHINE NAME SUBJECT [ALT_NAMES] writes /etc/lab/NAME.{key,crt,conf}.
cert() {
	local base
	base=$(disk "$1")/etc/lab/$2
	new_key "$base.key"
	openssl req -x509 -new -key "$base.key" -subj "$3" -days 365 -out "$base.crt" \
		-CA "$LAB_DIR/pki/ca.crt" -CAkey "$LAB_DIR/pki/ca.key" \
		-addext basicConstraints=CA:FALSE -addext "subjectAltName=${4:-DNS:$2}"
	cat >"$base.conf" <<-END
		apiVersion: v1
		kind: Config
		clusters: [{name: lab, cluster: {server: "https://$CP_IP:6443", certificate-authority: ca.crt}}]
		users: [{name: lab, user: {client-certificate: $2.crt, client-key: $2.key}}]
		contexts: [{name: lab, context: {cluster: lab, user: lab}}]
		current-context: lab
	END
	chmod 600 "$base.conf"
}

make_authority() {
	new_key "$LAB_DIR/pki/ca.key"
	openssl req -x509 -new -key "$LAB_DIR/pki/ca.key" -subj /CN=lab-ca -days 365 -out "$LAB_DIR/pki/ca.crt"
}
