//go:build e2e && linux

package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/feature/ec2/imds"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/keelson/keelson/tests/testenv/kopstest"
)

// connect calls EC2 with the machine's role.
func connect() (*ec2.Client, kopstest.Machine) {
	if os.Getenv("AWS_ENDPOINT_URL") == "" || os.Getenv("AWS_EC2_METADATA_SERVICE_ENDPOINT") == "" {
		log.Fatal("an endpoint is not set")
	}
	settings := must(config.LoadDefaultConfig(context.Background(), config.WithEC2IMDSRegion()))
	identity := must(imds.NewFromConfig(settings).GetInstanceIdentityDocument(context.Background(), nil))
	return ec2.NewFromConfig(settings), kopstest.Machine{ID: identity.InstanceID, Zone: identity.AvailabilityZone, Address: identity.PrivateIP}
}

// manageEtcd runs the members of the machine's zone with etcd-manager's names, files and certificates. It never changes a membership.
func manageEtcd(cluster string) {
	ctx := context.Background()
	compute, self := connect()
	for len(slices.DeleteFunc(kopstest.Volumes(ctx, compute), func(v kopstest.Volume) bool { return v.Holder != self.ID })) < 2 {
		if len(self.TakeVolumes(ctx, compute)) == 0 {
			time.Sleep(time.Second)
		}
	}
	for _, v := range kopstest.Volumes(ctx, compute) {
		if v.Holder == self.ID {
			go member{v, ".internal." + cluster}.run(self.Address)
		}
	}
	for ; ; time.Sleep(2 * time.Second) {
		writeHosts(ctx, compute, ".internal."+cluster)
	}
}

// writeHosts leads each member's name to whichever machine holds its volume.
func writeHosts(ctx context.Context, compute *ec2.Client, domain string) {
	have, machines := string(must(os.ReadFile("/etc/hosts"))), kopstest.Machines(ctx, compute)
	want := regexp.MustCompile(`(?m)^.* etcd-.*\n`).ReplaceAllString(have, "")
	for _, v := range kopstest.Volumes(ctx, compute) {
		if i := slices.IndexFunc(machines, func(m kopstest.Machine) bool { return m.ID == v.Holder }); i >= 0 {
			want += machines[i].Address + " " + member{v, domain}.name(v.Member) + domain + "\n"
		}
	}
	if want != have {
		must(0, os.WriteFile("/etc/hosts", []byte(want), 0o644))
	}
}

type member struct {
	kopstest.Volume
	domain string
}

func (m member) name(short string) string {
	return strings.Replace("etcd-"+m.Etcd+"-", "-main-", "-", 1) + short
}

// url has the port that etcd main has for a purpose. That of events is the next.
func (m member) url(host string, port int) string {
	if m.Etcd != "main" {
		port++
	}
	return fmt.Sprintf("https://%s:%d", host, port)
}

const peerPort, clientPort = 2380, 4001

func field(number protowire.Number, value string) string {
	return string(protowire.AppendString(protowire.AppendTag(nil, number, protowire.BytesType), value))
}

func (m member) run(address string) {
	keys := "/etc/kubernetes/pki/etcd-manager-" + m.Etcd
	peers, clients := awaitAuthority(keys+"/etcd-peers-ca"), awaitAuthority(keys+"/etcd-clients-ca")
	mount, device := "/mnt/master-"+m.ID, "/dev/disk/by-id/nvme-Amazon_Elastic_Block_Store_"+strings.ReplaceAll(m.ID, "-", "")
	run("sh", "-ec", `blkid "$0" || mkfs.ext4 -qF -m0 "$0"; mkdir -p "$1"; mount "$0" "$1"`, device, mount)

	token, name := "token-of-"+m.Etcd, m.name(m.Member)
	cluster, initial := field(5, token), []string{}
	for _, other := range m.Members {
		peer := m.url(m.name(other)+m.domain, peerPort)
		cluster, initial = cluster+field(7, field(1, m.name(other))+field(2, peer)), append(initial, m.name(other)+"="+peer)
	}
	state := "existing"
	if _, err := os.Stat(mount + "/state"); err != nil {
		state = "new"
		must(0, os.WriteFile(mount+"/state", []byte(field(2, cluster)+field(3, kopstest.EtcdVersion)), 0o644))
	}
	pki := mount + "/pki/" + token
	peers.write(pki+"/peers", "me", name, name+m.domain, address, "127.0.0.1")
	clients.write(pki+"/clients", "server", name, name+m.domain, "127.0.0.1")
	run("/opt/etcd-v"+kopstest.EtcdVersion+"/etcd", "--name="+name, "--data-dir="+mount+"/data/"+token, "--log-level=error",
		"--initial-cluster="+strings.Join(initial, ","), "--initial-cluster-token="+token, "--initial-cluster-state="+state,
		"--listen-peer-urls="+m.url("0.0.0.0", peerPort), "--initial-advertise-peer-urls="+m.url(name+m.domain, peerPort),
		"--listen-client-urls="+m.url("0.0.0.0", clientPort), "--advertise-client-urls="+m.url(name+m.domain, clientPort),
		"--peer-client-cert-auth", "--peer-trusted-ca-file="+pki+"/peers/ca.crt", "--peer-cert-file="+pki+"/peers/me.crt", "--peer-key-file="+pki+"/peers/me.key",
		"--client-cert-auth", "--trusted-ca-file="+pki+"/clients/ca.crt", "--cert-file="+pki+"/clients/server.crt", "--key-file="+pki+"/clients/server.key")
}

func run(program string, args ...string) {
	cmd := exec.CommandContext(context.Background(), program, args...)
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	must(0, cmd.Run())
}
