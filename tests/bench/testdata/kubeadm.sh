# User-data that makes a kubeadm cluster as quickly as kubeadm's own settings allow. The benchmark sets index
# (0 is the control plane), files, version, coredns and pause. Downloads and imports run in parallel and are
# not verified; workers start to join at once; and the pod network is complete before the kubelet starts.
# With part=install it only installs, for an image; with part=join it finds that done.
set -eu
token=abcdef.0123456789abcdef

get() { curl -fsS "$files/$1"; } # A file:// URL has those that came over SSH.
program() { get "$1" >"/usr/local/bin/$1" && chmod 755 "/usr/local/bin/$1"; }
unit() { printf '[Service]\nRestart=always\nRestartSec=1\nKillMode=process\n%s\n' "$2" >"/etc/systemd/system/$1.service"; }

mkdir -p /opt/cni/bin /etc/cni/net.d /etc/containerd
if [ "$part" != join ]; then
	program kubelet &
	program kubeadm &
	program runc &
	get cni-plugins | tar -xC /opt/cni/bin &
	get containerd | tar -xC /usr/local/bin
fi

cat >/etc/containerd/config.toml <<END
version = 4
[plugins.'io.containerd.cri.v1.images'.pinned_images]
sandbox = '$pause'
[plugins.'io.containerd.cri.v1.runtime']
restrict_oom_score_adj = true
[plugins.'io.containerd.cri.v1.runtime'.containerd.runtimes.runc.options]
SystemdCgroup = true
END
unit containerd 'Type=notify
Delegate=yes
ExecStart=/usr/local/bin/containerd'
unit kubelet 'EnvironmentFile=-/var/lib/kubelet/kubeadm-flags.env
ExecStart=/usr/local/bin/kubelet --bootstrap-kubeconfig=/etc/kubernetes/bootstrap-kubelet.conf --kubeconfig=/etc/kubernetes/kubelet.conf --config=/var/lib/kubelet/config.yaml $KUBELET_KUBEADM_ARGS'
systemctl start containerd

images='pause kube-proxy coredns busybox'
[ "$index" != 0 ] || images="pause kube-proxy coredns etcd kube-apiserver kube-controller-manager kube-scheduler"
[ "$part" != install ] || images="$images busybox"
[ "$part" != join ] || images=
for image in $images; do
	get "$image.tar" | ctr --namespace k8s.io images import - >/dev/null &
done
[ "$part" != install ] || { wait; systemctl stop containerd; : >/run/installed; exit; }

# A bridge with host-local addresses, and VXLAN between the machines, as in Keelson's built-in network.
sysctl -qw net.ipv4.ip_forward=1
ip link add pods address "02:00:00:00:00:0$index" type vxlan id 1 dstport 4789 local "172.20.0.1$index" nolearning
ip address add "100.96.$index.0/32" dev pods
ip link set pods up
for peer in 0 1 2 3; do
	[ "$peer" != "$index" ] || continue
	bridge fdb add "02:00:00:00:00:0$peer" dev pods dst "172.20.0.1$peer"
	ip neighbour add "100.96.$peer.0" lladdr "02:00:00:00:00:0$peer" dev pods
	ip route add "100.96.$peer.0/24" via "100.96.$peer.0" dev pods onlink
done
nft add table ip pods '{ chain out { type nat hook postrouting priority srcnat; ip saddr 100.96.0.0/11 ip daddr != 100.96.0.0/11 masquerade; }; }'
cat >/etc/cni/net.d/pods.conflist <<END
{"cniVersion": "1.0.0", "name": "pods", "plugins": [{"type": "bridge", "mtu": $(cat /sys/class/net/pods/mtu), "isDefaultGateway": true,
  "hairpinMode": true, "ipam": {"type": "host-local", "subnet": "100.96.$index.0/24"}}]}
END

cat >/etc/kubeadm.yaml <<END
apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
bootstrapTokens: [{token: $token}]
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: v$version
encryptionAlgorithm: ECDSA-P256
networking: {podSubnet: 100.96.0.0/11}
dns: {imageTag: $coredns}
etcd: {local: {imageTag: bundle}}
---
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
failSwapOn: false
evictionHard: {memory.available: 100Mi}
imageGCHighThresholdPercent: 100
---
apiVersion: kubeproxy.config.k8s.io/v1alpha1
kind: KubeProxyConfiguration
conntrack: {maxPerCore: 0}
END
wait

if [ "$index" = 0 ]; then
	kubeadm init --config /etc/kubeadm.yaml --skip-phases preflight
	[ "${files#file:}" != "$files" ] || curl -fsS -T /etc/kubernetes/admin.conf "$files/kubeconfig"
else
	kubeadm join 172.20.0.10:6443 --token "$token" --discovery-token-unsafe-skip-ca-verification --ignore-preflight-errors all
fi
