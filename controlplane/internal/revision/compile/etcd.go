package compile

import (
	"time"

	"github.com/keelson/keelson/internal/stored/state"
)

func (in *Input) etcdClusters() []state.EtcdCluster {
	clusters := map[string]state.EtcdCluster{}
	for _, e := range in.Cluster.Spec.EtcdClusters {
		members := map[string]string{}
		for _, m := range e.Members {
			members[m.Name] = m.InstanceGroup
		}
		var layout *state.EtcdLayout
		if in.Adoption != nil {
			layout = new(in.Adoption.Etcd[e.Name])
		}
		clusters[e.Name] = state.EtcdCluster{
			Layout:              layout,
			Name:                e.Name,
			Members:             members,
			BackupInterval:      time.Duration(e.Manager.BackupInterval),
			BackupRetentionDays: e.Manager.BackupRetentionDays,

			BackupRetentionHours: e.Manager.BackupRetentionHours,
		}
	}
	return byKey(clusters)
}
