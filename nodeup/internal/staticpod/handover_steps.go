package staticpod

import "time"

// How long a handover holds up the verdict on its revision: for a kubelet that starts nothing, and for a server that is
// not ready. The verdict has its own timeout after that, which is made for one start and not for two.
const (
	kubeletWait = 10 * time.Second
	readyWait   = 2 * time.Minute
)

type runState int

const (
	notStarted runState = iota
	starting
	ready
	exited
	crowdedOut // It exited for want of memory or of its port, which is no fault of its settings.
)

// server is the API server or its standby, as the machine shows it.
type server struct {
	// declared says that a manifest is on disk, and wanted that it is the revision's. age is that file's.
	declared, wanted bool
	age              time.Duration
	// grace is how long its predecessor may take to stop.
	grace time.Duration
	state runState
}

func (s server) runs() bool { return s.state == starting || s.state == ready }

// due says that the server is still worth waiting for without a word.
func (s server) due() bool {
	return s.state == notStarted && s.age < kubeletWait+s.grace || s.state == starting && s.age < readyWait+s.grace
}

// sight is all that a handover's next move depends on.
type sight struct {
	own, standby                    server
	detour                          bool
	restored, noMemory, provisional bool
}

type move int

const (
	finished move = iota
	await
	yield // to the checks, which may undo the revision; the engine comes back
	startStandby
	replace // the server, behind a detour
	restart // the server, with no standby
	closeDetour
	stopStandby
)

func (s sight) next() move {
	switch {
	case s.detour && (!s.standby.runs() || s.own.wanted && s.own.state == ready):
		return closeDetour
	case s.own.wanted && !s.standby.declared:
		return finished
	case s.own.wanted && !s.detour:
		return stopStandby
	case s.own.wanted && s.own.due():
		return await
	case s.own.wanted:
		return yield
	case !s.restored && (s.detour || s.standby.wanted && s.standby.state == ready):
		return replace
	case s.unfit() != "":
		return restart
	case !s.standby.wanted:
		return startStandby
	case s.standby.due():
		return await
	}
	return yield // If the new settings are at fault, the old server never stops.
}

// unfit says why a standby that is not ready yet is of no use, if there is a reason.
func (s sight) unfit() string {
	switch standby := s.standby; {
	case s.restored:
		return "etcd was restored, so the running server's caches are wrong"
	case s.own.state != ready:
		return "the running server is not ready"
	case !standby.declared && s.noMemory:
		return "too little memory is available for a second server"
	case !standby.wanted:
		return ""
	case standby.state == crowdedOut:
		return "the standby ran out of memory, or its port is in use"
	case standby.state == notStarted && standby.age >= startup:
		return "the kubelet has not started the standby"
	case !s.provisional && (standby.state == exited || standby.age >= readyWait):
		return "the standby has failed, and there is no revision to go back to"
	}
	return ""
}
