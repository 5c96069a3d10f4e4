//go:build e2e && linux

package kopstest

import (
	"bytes"
	"compress/gzip"
	"context"
	"crypto/sha256"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/keelson/keelson/internal/stored/store"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// Machine is an instance that runs.
type Machine struct {
	ID, Group, Zone, Address string
	// Kops says that it was launched from a template of kOps', and has not been converted.
	Kops, ControlPlane bool
}

func tagsOf(list []types.Tag) map[string]string {
	tags := map[string]string{}
	for _, tag := range list {
		tags[*tag.Key] = aws.ToString(tag.Value)
	}
	return tags
}

// MachineOf describes an instance.
func MachineOf(i types.Instance) Machine {
	tags := tagsOf(i.Tags)
	return Machine{
		ID: *i.InstanceId, Group: tags["kops.k8s.io/instancegroup"], Zone: *i.Placement.AvailabilityZone, Address: aws.ToString(i.PrivateIpAddress),
		Kops: tags["keelson.dev/fingerprint"] == "", ControlPlane: strings.Contains(tags["aws:autoscaling:groupName"], ".masters."),
	}
}

// Machines lists the account's.
func Machines(ctx context.Context, compute *ec2.Client) (machines []Machine) {
	running := []types.Filter{{Name: new("instance-state-name"), Values: []string{"running"}}}
	for pages := ec2.NewDescribeInstancesPaginator(compute, &ec2.DescribeInstancesInput{Filters: running}); pages.HasMorePages(); {
		for _, reservation := range must(pages.NextPage(ctx)).Reservations {
			for _, i := range reservation.Instances {
				machines = append(machines, MachineOf(i))
			}
		}
	}
	return machines
}

// Volume is one of etcd's, as etcd-manager's tag describes it.
type Volume struct {
	ID, Zone, Holder string
	// Member is one of Members, which are those of the cluster Etcd.
	Etcd, Member string
	Members      []string
}

// Volumes lists those that have etcd-manager's tag.
func Volumes(ctx context.Context, compute *ec2.Client) (volumes []Volume) {
	for _, v := range must(compute.DescribeVolumes(ctx, nil)).Volumes {
		for key, value := range tagsOf(v.Tags) {
			if etcd, ok := strings.CutPrefix(key, "k8s.io/etcd/"); ok {
				member, all, _ := strings.Cut(value, "/")
				volume := Volume{ID: *v.VolumeId, Zone: *v.AvailabilityZone, Etcd: etcd, Member: member, Members: strings.Split(all, ",")}
				for _, attachment := range v.Attachments {
					volume.Holder = *attachment.InstanceId
				}
				volumes = append(volumes, volume)
			}
		}
	}
	return volumes
}

// TakeVolumes attaches the free ones of the machine's zone, and returns them.
func (m Machine) TakeVolumes(ctx context.Context, compute *ec2.Client) (taken []Volume) {
	for _, v := range Volumes(ctx, compute) {
		if v.Zone == m.Zone && v.Holder == "" {
			must(compute.AttachVolume(ctx, &ec2.AttachVolumeInput{InstanceId: &m.ID, VolumeId: &v.ID, Device: new(fmt.Sprintf("/dev/xvd%c", 'u'+len(taken)))}))
			taken = append(taken, v)
		}
	}
	return taken
}

// EmptySnapshot ends with its digest, as etcd's do, and is no database.
func EmptySnapshot(string) []byte {
	database := make([]byte, 4096)
	digest := sha256.Sum256(database)
	return append(database, digest[:]...)
}

// EtcdVersion is the one that this kOps gives a new cluster from Kubernetes 1.34 on.
const EtcdVersion = "3.6.6"

// StoreBackups puts a snapshot of each etcd cluster in a cluster's folder, as etcd-manager does.
func StoreBackups(t testing.TB, folder store.Store, version string, snapshot func(etcd string) []byte) {
	for _, etcd := range []string{"main", "events"} {
		var packed bytes.Buffer
		packer := gzip.NewWriter(&packed)
		must(packer.Write(snapshot(etcd)))
		must(0, packer.Close())
		name := time.Now().UTC().Format(time.RFC3339) + "-000001"
		for key, data := range map[string][]byte{
			name + "/etcd.backup.gz":       packed.Bytes(),
			name + "/_etcd_backup.meta":    fmt.Appendf(nil, `{"etcdVersion": %q}`, version),
			"control/etcd-cluster-created": []byte("{}"),
		} {
			must(store.Write(t.Context(), folder, "backups/etcd/"+etcd+"/"+key, data, store.Condition{}))
		}
	}
}
