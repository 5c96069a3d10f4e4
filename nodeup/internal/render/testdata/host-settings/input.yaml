# Every host setting, on arm64 with chrony and NetworkManager.
facts: {arch: arm64, resolvConf: /etc/resolv.conf, networkManager: true, packages: dnf, timeUnit: chronyd.service}
dockerConfig: '{"auths": {"b.example": {"auth": "dTpw"}}}'
config:
  role: Node
  containerd:
    logLevel: debug
    registryMirrors: {"*": [a.example], docker.io: ["https://z.example/v2/hub", "http://b.example"]}
    configAdditions: {'plugins."io.containerd.grpc.v1.cri".max_concurrent_downloads': 8}
  host:
    files: [{path: /data/run.sh, mode: 493, content: dHJ1ZQo=}]
    hooks:
    - {unit: prepare.service, before: [kubelet.service], requires: [network-online.target], manifest: "Type=oneshot\r\nExecStart=/bin/sh /data/run.sh"}
    - {unit: tick.timer, raw: true, manifest: "[Timer]\nOnCalendar=daily\n[Install]\nWantedBy=timers.target"}
    - {unit: update-engine.service, disabled: true}
    - unit: kops-hook-0.service
      container: {image: busybox, command: [sh, -c, "echo \"$A\" 100% >/rootfs/a; b\nc"], env: {A: "x y,$z"}}
    modules: [ip-vs]
    mounts: [{device: /dev/xvdd, path: /data, filesystem: xfs, mountOptions: [noatime]}]
    packages: [nfs-utils]
    proxy: {url: "http://me:p$\"w@proxy.example:3128", noProxy: [.corp.example]}
    sysctls: {net/ipv4/conf/eth0.7/rp_filter: "0", net.ipv4.ip_local_port_range: 1024 65000}
    timeSync: {servers: [ntp.example]}
