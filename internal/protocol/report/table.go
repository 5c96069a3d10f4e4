package report

// sections is the table of causes. `make generate` writes the list in docs/troubleshooting.md from it.
var sections = []Section{
	{Title: "The cloud and the boot", Causes: []Entry{{
		Cause: GroupMissing, traits: BlocksEtcdData,
		hint: "run `keelson update cluster --yes` to create it",
		Doc: "The published spec has a group that the cloud lacks. An update was cut short, or someone deleted it. Run `keelson update " +
			"cluster --yes`.",
	}, {
		Cause: LaunchRefused, traits: BlocksEtcdData,
		hint: "raise the quota, or change the group's machine type, image or zone; for a host of your own, mend it and run `keelson update cluster --yes`",
		Doc: "The cloud will not launch a machine, and the message is its own. Look for a quota, a machine type that the zone lacks, or an " +
			"image or key that the account may not use. The cloud keeps trying. A host of your own that could not be enrolled is tried again by the next update.",
	}, {
		Cause: CloudUnreachable, traits: StopsReports | Relayed,
		hint: "check the credentials, the rate limits and the route to the cloud's API",
		Doc: "This computer, protokube or nodeup cannot use the cloud's API or metadata service. Check credentials, rate limits and routes." +
			" Running machines carry on; joins and moves of volumes wait.",
	}, {
		Cause: MachineStopped, traits: StopsEtcd,
		hint: "start it, or replace it with `keelson delete instance {id} --yes`",
		Doc:  "The machine is powered off. Start it, or replace it with `keelson delete instance ID --yes`.",
	}, {
		Cause: BootFailed, traits: BlocksEtcdData,
		hint: "read its console with `keelson toolbox dump --dir dump`; the image must run user-data, and have sh and curl",
		Doc: "Four minutes after launch, the console has no line from user-data. With `--wait`, a machine whose console keeps moving has twenty. The image does not boot or run user-data, or an earlier " +
			"part of `additionalUserData` hangs. The message has the console's last line.",
	}, {
		Cause: EnrolmentUnfinished, traits: BlocksEtcdData,
		hint: "unless a keelson is at it now, run `keelson update cluster --yes`, which finishes it or says what stops it",
		Doc:  "One of your own hosts is on record, and does not have its programs yet: `keelson` was stopped, or lost the host, on the way.",
	}, {
		Cause: UserDataFailed, traits: BlocksEtcdData,
		hint: "check that the machine can reach and read assets/ in the state store; user-data keeps trying",
		Doc: "User-data cannot fetch or install nodeup. It needs `sh`, `curl`, a route to the state store and the right to read its " +
			"`assets/` prefix.",
	}}},
	{Title: "Joining", Causes: []Entry{{
		Cause: ProtokubeUnreachable, traits: StopsReports,
		hint: "check routes and firewall rules to port 3988 of the control plane's balancer",
		Doc: "A machine, or this computer, cannot reach port 3988 of the balancer or does not trust what answers. Check routes and firewall" +
			" rules. If it is only this computer, check `kubernetesApiAccess`.",
	}, {
		Cause: JoinRefused, traits: StopsReports,
		hint: "see why with `keelson logs {control} protokube`; a machine that lost its key must be replaced",
		Doc: "protokube refused the machine: the cloud does not confirm its identity, or its ID is bound to another key. A machine that has lost " +
			"its key must be replaced.",
	}, {
		Cause: ClockSkew, traits: StopsReports, breaks: kubelet, leadsTo: []Cause{CertificateExpired, ProtokubeUnreachable, JoinRefused, APIUntrusted},
		hint: "check that its time service runs and can reach its servers",
		Doc: "The machine's clock is over a minute from the median of all clocks, or makes a new certificate invalid. Check its time " +
			"service. If this computer is the odd one out, it is only a warning.",
	}, {
		Cause: AgentSilent,
		hint:  "run `keelson toolbox dump --dir dump`, which falls back on SSH, or replace the machine",
		Doc: "nodeup's connection is gone, or it has not reported for 25 s, and the console gives no reason. The machine may be frozen, or " +
			"nodeup stopped. Pods run on, but nothing is repaired or renewed. Take a dump, which then goes over SSH, or replace the machine.",
	}, {
		Cause: AgentFailed, traits: StopsReports,
		hint: "read `keelson logs {id} nodeup`, or if that cannot answer, `keelson toolbox dump --dir dump`",
		Doc:  "nodeup cannot do its own work, such as saving its state, or a new version of it crashed. Read `keelson logs ID nodeup`.",
	}}},
	{Title: "The host", Causes: []Entry{{
		Cause: AssetMissing, traits: Local | BlocksEtcdData, breaks: containerd,
		hint: "check that the machine can fetch the URL; `keelson get assets` lists what a mirror must hold",
		Doc: "No URL of a program or image gave it. Check the route, the proxy and the mirror. `keelson get assets` lists what a mirror " +
			"must hold; see [assets](assets.md).",
	}, {
		Cause: AssetDigestMismatch, traits: Local | BlocksEtcdData, breaks: containerd,
		hint: "put the right file on the mirror, or correct the digest in the spec; nothing wrong was installed",
		Doc:  "A download had the wrong SHA-256, and was thrown away. Fix the mirror or the proxy, or correct the digest in the spec.",
	}, {
		Cause: DiskFull, traits: StopsReports | Local | StopsEtcd | Repairable,
		hint: "free some space, or give the group a larger rootVolumeSize and roll it",
		Doc: "A disk that the node needs has under 32 MiB or hardly any inodes left, or the kubelet reports disk pressure. Free some space," +
			" or raise the group's `rootVolumeSize` and roll it.",
	}, {
		Cause: DiskReadOnly, traits: StopsReports | Local,
		hint: "look for disk errors in the kernel's log, which `keelson toolbox dump {id} --dir dump` has, and check the machine's mounts",
		Doc: "The directory of nodeup, containerd, the kubelet or the logs is on a file system that is mounted read-only, so no pod can " +
			"start. The kernel does that after a disk error. Otherwise the image or a `volumeMounts` entry mounts it so.",
	}, {
		Cause: HostSettingFailed, traits: Local,
		hint: "correct the setting that the error names; `keelson logs {id} nodeup` has the rest",
		Doc:  "A sysctl, module, package, mount or file from the spec cannot be applied. The message names it; see [host settings](host.md).",
	}, {
		Cause: HookFailed, traits: Local,
		hint: "read `keelson logs {id} {unit}`, then fix the hook or what it needs",
		Doc:  "A hook's unit failed, and what it comes before waits for it. Read `keelson logs ID HOOK`.",
	}, {
		Cause: DriftConflict,
		hint:  "stop whatever else changes it, or put that change in the spec",
		Doc: "Something keeps changing what nodeup puts back, so repairs of it have slowed. Stop the other tool, or put its change in the " +
			"spec.",
	}, {
		Cause: SettingsOverridden, traits: Local,
		hint: "do on the machine what the message says; to keep such a setting, put it in the spec",
		Doc: "The revision's files are on the machine, and a running process does not have their settings. The message names the setting " +
			"and what overrides it: a systemd drop-in, a file that the kubelet or containerd reads after its config, or a second manifest " +
			"of a static pod, such as a backup in `/etc/kubernetes/manifests`. nodeup removes no file that it did not make. Remove it or " +
			"move the setting into the spec, and restart the service as the message says. Until then no roll passes the machine. " +
			"It is also reported for a kubelet that cannot [delay a shutdown](host.md#graceful-shutdown) for as long as the revision says. " +
			"[nodeup.md](nodeup.md#what-runs) lists what is compared.",
	}, {
		Cause: ContainerdFailed, traits: Local | Repairable, service: containerd, breaks: kubelet,
		hint: "read `keelson logs {id} containerd`",
		Doc:  "containerd exits or does not answer. The message has its last distinct errors, and any drop-in that changes its unit.",
	}, {
		Cause: KubeletFailed, traits: Local | Repairable, service: kubelet, breaks: apiServer,
		hint: "read `keelson logs {id} kubelet`",
		Doc: "The kubelet exits, or does not register or renew its lease although the API answers, and no other cause fits. The message " +
			"has its last distinct errors, and any drop-in that changes its unit.",
	}, {
		Cause: CertificateExpired, traits: StopsReports, breaks: kubelet, leadsTo: []Cause{APIRefused},
		hint: "nodeup renews a machine's own once it reaches protokube; for a CA, run `keelson rotate ca --yes`",
		Doc: "A machine renews its certificates as soon as it reaches protokube, also after they have expired, so look at why it cannot. " +
			"For a CA, run `keelson rotate ca --yes`.",
	}}},
	{Title: "The control plane", Causes: []Entry{{
		Cause: ProtokubeFailed, traits: StopsReports,
		hint: "read `keelson logs {id} protokube`, or if that cannot answer, `keelson toolbox dump --dir dump`",
		Doc: "protokube exits, or one of its tasks fails. Read `keelson logs ID protokube`. If no protokube answers, take a dump, " +
			"which then goes over SSH. etcd runs on without it.",
	}, {
		Cause: StoreUnreadable, traits: StopsReports | Relayed,
		hint: "check that the control plane can reach the state store, and that its role may read and write it",
		Doc: "protokube cannot read or write the state store. Check the route and the control plane's role. Known machines are still " +
			"served; joins, new revisions and backups wait.",
	}, {
		Cause: StoreDamaged,
		hint:  "run `keelson toolbox repair-store`, which changes nothing without --yes",
		Doc: "An object of the state store is missing, unreadable or older than it should be. Nothing moves, and commands that change the " +
			"cluster stop. Run `keelson toolbox repair-store`; see [accidents](state.md#accidents).",
	}, {
		Cause: VolumeNotAttached, traits: BlocksEtcdData, breaks: apiServer,
		hint: "check the volume in the cloud: it must be in the machine's zone, and held by no other machine",
		Doc: "An etcd volume will not attach. It must be in the machine's zone. If another machine holds it, that one has to end first: " +
			"Keelson never takes a volume by force.",
	}, {
		Cause: VolumeUnusable, traits: BlocksEtcdData, breaks: apiServer,
		hint: "read `keelson logs {id} protokube` before you touch the volume: it may hold the only copy of the data",
		Doc: "A volume is attached but cannot be mounted, or holds something other than this member's data. Keelson does not format it. " +
			"Read protokube's journal and [etcd](etcd.md) before you touch it.",
	}, {
		Cause: EtcdNotFormed, traits: ClusterWide, breaks: apiServer,
		hint: "finish `keelson update cluster --yes`, or if the volumes were lost, run `keelson etcd restore`",
		Doc: "The volumes are blank, and there is no permit to form a cluster. If the cluster is new, finish `keelson update cluster " +
			"--yes`. If the volumes were lost, run `keelson etcd restore`.",
	}, {
		Cause: EtcdNoQuorum, traits: ClusterWide, breaks: apiServer,
		hint: "bring back the members that `keelson etcd status` shows down; if they cannot return, run `keelson etcd recover` for one " +
			"that has its data, or else `keelson etcd restore`",
		Doc: "Most members are down, and so is the API. Running pods carry on. Bring back the machines that `keelson etcd status` shows " +
			"down. If they cannot return, [recover from one member, or restore](etcd.md#a-lost-quorum).",
	}, {
		Cause: EtcdDataCorrupt, traits: ClusterWide, breaks: apiServer,
		hint: "replace the member if the others have a quorum; otherwise run `keelson etcd recover` or `keelson etcd restore`",
		Doc: "A member exits because it cannot read its database or its log, or etcd has raised the alarm `CORRUPT`. No restart helps. " +
			"The hint says which [way out](etcd.md#corrupt-data) is left.",
	}, {
		Cause: EtcdMemberDown, traits: ClusterWide,
		hint: "see `keelson etcd status`, and roll no control-plane machine until the member is back",
		Doc: "A member is down while quorum holds. Read the journals `protokube` and `etcd-main` or `etcd-events` on its machine. Take no " +
			"other control-plane machine down meanwhile.",
	}, {
		Cause: EtcdAlarm, traits: ClusterWide,
		hint: "delete what filled etcd, then run `keelson etcd defrag --yes`",
		Doc:  "etcd refuses writes. For `NOSPACE`, find what filled it and run `keelson etcd defrag --yes`.",
	}, {
		Cause: BackupStale, traits: ClusterWide,
		hint: "run `keelson etcd backup` to see the error, and check that the control plane may write to the store",
		Doc:  "The newest backup is too old. `keelson etcd backup` shows the error; most often the control plane may not write to the store.",
	}, {
		Cause: BackupCopyFailed, traits: ClusterWide,
		hint: "check spec.offsiteBackups and the secret offsitecredentials, and that the control plane can reach that bucket",
		Doc: "The [off-site copy](offsite-backups.md) of the newest backup has failed, or the newest copy is too old. " +
			"protokube tries again every 30 seconds. Backups in the state store go on.",
	}, {
		Cause: APIServerFailed, service: apiServer, breaks: components,
		hint: "read the API server's log, which `keelson toolbox dump {id} --dir dump` has",
		Doc: "The API server exits or is not ready, although etcd is. The message has its last distinct errors, and a " +
			"dump has its log.",
	}, {
		Cause: ComponentFailed, service: components, breaks: podNetwork,
		hint: "read that component's log, which `keelson toolbox dump {id} --dir dump` has",
		Doc:  "The controller manager or the scheduler exits or is not healthy. Treat it like the API server.",
	}, {
		Cause: APIUnreachable,
		hint:  "check that kubernetesApiAccess admits this computer, and the route to the balancer",
		Doc: "The control plane says that it is healthy, but this computer gets no answer on port 443. Check `kubernetesApiAccess`, the " +
			"route, and any kubeconfig that you gave. A cloud's balancer also takes a while to admit a new machine.",
	}}},
	{Title: "Between a machine and the API", Causes: []Entry{{
		Cause: APINameUnresolved, leadsTo: []Cause{NoCNI},
		hint: "check that the machine's /etc/nsswitch.conf has `files` under `hosts`, and that /etc/hosts keeps nodeup's line",
		Doc: "The machine cannot resolve the API's name, which nodeup keeps in `/etc/hosts`. The image's `nsswitch.conf` skips that " +
			"file, or something keeps rewriting it.",
	}, {
		Cause: APIBlocked, leadsTo: []Cause{NoCNI},
		hint: "check the machine's own firewall, and the rules and routes between it and port 443 of the balancer",
		Doc: "The API answers other machines and this computer, and neither nodeup nor the kubelet on this machine gets through. Look at " +
			"the host's firewall, security groups, network ACLs and routes. If only the TLS handshake times out, look at the MTU.",
	}, {
		Cause: APIUntrusted, leadsTo: []Cause{NoCNI},
		hint: "find what answers at the API's address for this machine: a balancer or a firewall must pass TLS through",
		Doc: "What answers the machine at the API's address does not have the cluster's certificate. A balancer or an inspecting firewall " +
			"ends TLS, or the address leads elsewhere.",
	}, {
		Cause: APIProxied, traits: Local, leadsTo: []Cause{NoCNI},
		hint: "remove the proxy from the kubelet's environment, or add the API's name to its NO_PROXY; `egressProxy` in the spec does that",
		Doc: "nodeup reaches the API directly, and the kubelet, which does not, has a proxy in its environment that `NO_PROXY` does not " +
			"lift for the API. It comes from a drop-in or from systemd's `DefaultEnvironment`. Use `egressProxy` in the spec.",
	}, {
		Cause: WebhookFailed, breaks: components,
		hint: "bring the webhook's server back, or remove the webhook with `kubectl delete {webhook}`",
		Doc: "An admission webhook with `failurePolicy: Fail` does not answer, so the API refuses a kubelet's Node, status or lease, or the " +
			"pods of a critical DaemonSet. Bring its server back or delete its configuration, which no webhook can prevent. Then keep " +
			"Nodes, Leases and `kube-system` out of its rules.",
	}, {
		Cause: APIRefused, leadsTo: []Cause{NoCNI},
		hint: "change or remove the policy, webhook or role that the message names; the kubelet keeps trying",
		Doc: "The API turns down the kubelet's Node, status or lease, and the message has its answer: an admission policy, a webhook that " +
			"denies, a quota, or a right that the kubelet lacks.",
	}, {
		Cause: NodeDeleted, leadsTo: []Cause{NoCNI},
		hint: "run `systemctl restart kubelet` on the machine, or remove the machine with `keelson delete instance {id} --yes`",
		Doc: "The Node was deleted while its machine runs. nodeup [brings it back](nodeup.md#a-deleted-node) within seconds, so this " +
			"lasts only on a machine that is paused, is being removed, or runs an earlier release.",
	}}},
	{Title: "Kubernetes", Causes: []Entry{{
		Cause: PodCIDRsExhausted, leadsTo: []Cause{NoCNI},
		hint: "delete Nodes that have no machine, or run fewer machines: each Node takes one range of podCIDR",
		Doc: "The controller manager has no range of pod addresses left for the Node. Each Node holds one until it is deleted, also one " +
			"whose machine is gone, and a roll's surge needs one more.",
	}, {
		Cause: CNIPluginMissing, traits: Local,
		hint: "remove the config of a network that the cluster does not use from the machine, or install its plugin",
		Doc: "The CNI config that containerd uses, which is the first by name in `/etc/cni/net.d`, needs a program that the machine lacks. " +
			"The Node looks Ready, and no pod gets a network. Most often the image has the config of another network.",
	}, {
		Cause: NoCNI, service: podNetwork,
		hint: "install a CNI plugin or fix its pods, or choose one under `networking` in the spec",
		Doc: "The node has no pod network. With `networking: {cni: {}}` you must install a plugin. Otherwise look at the plugin's pods, " +
			"whose failures are listed with this one.",
	}, {
		Cause: NetworkPolicyFailed,
		hint:  "read `keelson logs {id} nodeup` and `keelson logs {control} protokube`; the last rules stay in force",
		Doc: "A machine's [NetworkPolicy](network-policy.md) rules are not the current ones: protokube has not sent them, or nftables " +
			"refuses them. The last rules hold, and new pods on the machine wait. Read `keelson logs ID nodeup`, and protokube's journal.",
	}, {
		Cause: StartupTaint,
		hint:  "read the log of what should remove it: the cloud controller, or the agent that the taint is named after",
		Doc: "Twenty seconds after it registered, the Node still has `node.cloudprovider.kubernetes.io/uninitialized`, or a taint that " +
			"ends in `/agent-not-ready`, so it gets no workloads. The controller or agent that removes it is starting, absent or failing.",
	}, {
		Cause: NodeCordoned,
		hint:  "run `kubectl uncordon {node}` when it should take pods again",
		Doc: "The Node takes no new pods. If an interrupted roll left it so, that is a failure: run the roll's command again, or " +
			"`keelson rolling-update cluster --abort --yes`. Anyone else's cordon is a warning.",
	}, {
		Cause: NodeNotReady,
		hint:  "read `kubectl describe node {node}` and `keelson logs {id} kubelet`",
		Doc: "nodeup finds nothing wrong, but the Node is not Ready. The message has its condition. Read `kubectl describe " +
			"node`.",
	}, {
		Cause: ImagePullFailed, breaks: apiServer,
		hint: "check the image's name, the route to its registry, and the dockerconfig secret",
		Doc: "The image of a system pod or a hook cannot be pulled. Check its name, the route to its registry, `registryMirrors` and the " +
			"`dockerconfig` secret. The kubelet tries again within five minutes.",
	}, {
		Cause: PodRefused,
		hint:  "change or remove the quota, policy or webhook that the message names; the DaemonSet keeps trying",
		Doc: "The API refuses the pods of a system-critical DaemonSet, so a new node gets no kube-proxy or no network agent. The message " +
			"has its answer: most often a ResourceQuota or a Pod Security level on `kube-system`.",
	}, {
		Cause: SandboxFailed,
		hint:  "mend on the machine what the message names; `keelson logs {id} containerd` has more",
		Doc: "The kubelet cannot make the sandbox of a system-critical pod, and the message is its own: a `resolv.conf` that is missing, a " +
			"CNI plugin that fails or has no address left, or a runtime that does not start.",
	}, {
		Cause: PodNotReady,
		hint:  "read `kubectl describe pod` and `kubectl logs --previous` for it",
		Doc: "A pod of priority `system-node-critical` or `system-cluster-critical` crashes, or has not become ready or been scheduled in " +
			"three minutes, on a machine that is otherwise healthy.",
	}, {
		Cause: PodLockedOut,
		hint:  "undo what changed the API's token settings or the pod's roles; `kubectl delete pod` gets it a new token",
		Doc: "A pod in `kube-system` may look Ready, and the API rejects its requests. Either the API rejects its token, which nodeup tries" +
			" on each machine, or kube-proxy or CoreDNS may not watch EndpointSlices. New Services then get no route or no name. Undo the " +
			"change to the API server's service-account settings or to the roles. A pod whose ServiceAccount was made again needs a new " +
			"token: delete the pod.",
	}, {
		Cause: AddonUnhealthy,
		hint:  "see `keelson get addons`, and check the addon's values in the spec",
		Doc:   "An addon cannot be applied, or its workloads are not available. See `keelson get addons`.",
	}, {
		Cause: AggregatedAPIDown,
		hint:  "bring back the pods behind its Service, or run `kubectl delete apiservice {name}` if they are gone for good",
		Doc: "An APIService is not available. Discovery then fails in part, and no namespace can finish being deleted. Beside another " +
			"failure, which may be its cause, it is a warning.",
	}, {
		Cause: SmokeFailed,
		hint:  "the cluster is up but this feature is not; `keelson toolbox dump --dir dump` has the system pods' logs",
		Doc: "A smoke check failed, and the message has the command and its output. If only checks across nodes fail, look at the firewall " +
			"between machines.",
	}, {
		Cause: InProgress, traits: StopsEtcd,
		hint: "wait, with `keelson validate cluster --wait 10m`",
		Doc: "This is no fault: a machine is booting or applying a revision, or a part waits for another. Use `--wait`. A part that has " +
			"waited three minutes, in which its machine's boot got no further, is shown under the cause of what it waits for.",
	}}},
	{Title: "Warnings", Intro: "These leave the cluster valid.", Causes: []Entry{{
		Cause: AutoRepairing,
		hint:  "wait; to keep the machine as it is, run `nodeup pause` on it",
		Doc:   "A broken worker is being [repaired](repair.md), or will be once it has been broken for its group's `autoRepairAfter`.",
	}, {
		Cause: AutoRepairStopped,
		hint:  "end what the message names; repairs then go on by themselves",
		Doc: "A worker is broken, and [repairs have stopped](repair.md#when-repairs-stop), because the cause may lie elsewhere: many workers " +
			"are broken together, or a roll is unfinished. Find what the workers have in common, or finish or abort the roll.",
	}, {
		Cause: AutoRepairFailed,
		hint:  "see `keelson get history` for the repair and its dump, then mend or replace the machine",
		Doc: "A [repair](repair.md) needs a person: a budget holds the drain, the cloud cannot replace the machine, or the new machine does " +
			"not work either. The message says which.",
	}, {
		Cause: CertificateExpiring,
		hint:  "run `keelson rotate ca --yes` before then",
		Doc:   "A CA expires within 90 days. Run `keelson rotate ca --yes`.",
	}, {
		Cause: DriftRepaired,
		hint:  "to keep such a change, put it in the spec",
		Doc: "nodeup put something back in the last ten minutes. `nodeup status` on the machine shows the difference. To keep such a " +
			"change, put it in the spec.",
	}, {
		Cause: KubernetesEndOfLife,
		hint:  "run `keelson upgrade cluster`, which moves on by one minor version",
		Doc: "The cluster's version of Kubernetes is past its [end of life](spec.md#kubernetes-releases). Run `keelson upgrade cluster --yes` " +
			"and `keelson reconcile cluster --yes`, once for each minor version.",
	}, {
		Cause: KubernetesUnknown,
		hint:  "install a newer keelson",
		Doc:   "The cluster's version of Kubernetes is newer than any that this `keelson` knows, so its settings are checked against an older one's. Install a newer `keelson`.",
	}, {
		Cause: NetworkPolicyIgnored,
		hint:  "roll the cluster if a machine is named; otherwise use a network that enforces policies",
		Doc: "The cluster has NetworkPolicies, and they restrict nothing. If a machine is named, it runs an earlier release: roll the " +
			"cluster. Otherwise the cluster's network [does not enforce them](network-policy.md#it-fails-closed).",
	}, {
		Cause: AddonPaused,
		hint:  "run `keelson resume addon NAME` when the work on it is done",
		Doc:   "Someone [paused](addons.md#pausing-an-addon) the addon. Its objects are not repaired, updated or removed until the pause ends.",
	}, {
		Cause: RepairsPaused,
		hint:  "run `nodeup resume` on the machine when the work on it is done",
		Doc:   "Someone ran `nodeup pause`. The machine takes no change and renews no certificate until `nodeup resume`.",
	}, {
		Cause: RevisionFailed,
		hint:  "correct the spec and roll again, or run `keelson rollback`",
		Doc: "The machine tried a revision, found itself unhealthy, and refuses it. Correct the spec and roll again, or run `keelson " +
			"rollback`.",
	}, {
		Cause: RollUnfinished,
		hint:  "run its command again to finish it, or `keelson rolling-update cluster --abort --yes`",
		Doc:   "A roll was interrupted, and no command is running it. Run its command again, or `keelson rolling-update cluster --abort --yes`.",
	}}},
}
