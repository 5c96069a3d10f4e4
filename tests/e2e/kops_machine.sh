# Runs on a machine of kOps' before its own user-data, and gives it what an image on AWS would have.
cat >/etc/environment <<EOF
AWS_ENDPOINT_URL=$services
AWS_EC2_METADATA_SERVICE_ENDPOINT=$metadata
EOF
set -a && . /etc/environment && set +a
# No package can be installed, and the kernel is the host's.
printf '#!/bin/sh\necho "ii\t1"\n' >/usr/local/bin/dpkg-query
rm /usr/sbin/modprobe && printf '#!/bin/sh\n' >/usr/sbin/modprobe
# The mirror's archives are not compressed.
printf '#!/bin/sh\nexec /usr/bin/gzip -f "$@"\n' >/usr/local/bin/gzip
chmod +x /usr/local/bin/gzip /usr/local/bin/dpkg-query /usr/sbin/modprobe
printf '[Service]\nExecStart=/bin/true\n' >/etc/systemd/system/logrotate.service
mkdir -p /etc/containerd/certs.d/_default
printf '[host."%s"]\ncapabilities = ["pull", "resolve"]\n' "$mirror" >/etc/containerd/certs.d/_default/hosts.toml

if [ "$controlPlane" = true ]; then
	mkdir -p "/opt/etcd-v$etcd"
	curl -fsS "$mirror/etcd" | tar -x --strip-components 1 -C "/opt/etcd-v$etcd"
	curl -fsSo /usr/local/bin/kops-controller "$store/kopsmachine" && chmod +x /usr/local/bin/kops-controller
	ln /usr/local/bin/kops-controller /usr/local/bin/etcd-manager
	systemd-run --unit kops-controller -p EnvironmentFile=/etc/environment kops-controller "$store/state/$cluster/igconfig/node"
	systemd-run --unit etcd-manager -p EnvironmentFile=/etc/environment etcd-manager "$cluster"
fi
