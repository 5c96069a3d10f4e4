package wire

// The admin calls that any protokube answers for etcd. Each is a POST of an EtcdRequest.
const (
	EtcdPrefix     = AdminPrefix + "etcd/"
	EtcdBackupPath = EtcdPrefix + "backup" // answers with the backup's description
	EtcdDefragPath = EtcdPrefix + "defrag" // answers with a list of EtcdDefrag
)

// EtcdRequest names the etcd cluster that an admin call is about.
type EtcdRequest struct {
	Cluster string `json:"cluster"`
	// Reason is kept with a backup.
	Reason string `json:"reason,omitempty"`
}

// EtcdDefrag is the result of defragmenting one member.
type EtcdDefrag struct {
	Cluster string `json:"cluster"`
	Member  string `json:"member"`
	Leader  bool   `json:"leader,omitempty"`
	// Before and After are the database's size in bytes.
	Before       int64 `json:"before"`
	After        int64 `json:"after"`
	AlarmCleared bool  `json:"alarmCleared,omitempty"`
}
