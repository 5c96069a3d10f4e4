# Runs on a worker of kOps' before and after Keelson's own user-data, which is the file $1. $2 is the API's internal name.
set -eu

# kOps' nodeup would put its files back at the next boot.
systemctl disable --now kops-configuration.service || true
systemctl mask kops-configuration.service || true

sh "$1"

# kOps' entry for the API leads to addresses that close when the adoption is finished. It goes once nodeup has written its own.
without_kops() { sed '/^# Begin host entries managed by kops/,/^# End host entries managed by kops/d' /etc/hosts; }
until without_kops | grep -qF "$2"; do sleep 1; done
hosts=$(without_kops)
printf '%s\n' "$hosts" >/etc/hosts

rm -f /etc/kubernetes/manifests/kube-proxy.manifest /var/lib/kube-proxy/kubeconfig /etc/sysctl.d/99-k8s-general.conf
