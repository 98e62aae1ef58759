package sim

// Fault is something that happens to a machine, behind the back of whoever manages it.
type Fault string

// The faults. One that waits for "the next" something strikes once; Heal ends the others, but
// gives no data back.
const (
	PowerOff   Fault = "power-off"
	Reboot     Fault = "reboot"
	Disconnect Fault = "disconnect"
	Hang       Fault = "hang"
	RollBack   Fault = "roll-back"
	LoseReply  Fault = "lose-reply"
	Slow       Fault = "slow"
	NoKubelet  Fault = "no-kubelet"
	NoEtcd     Fault = "no-etcd"
	EtcdAlarm  Fault = "etcd-alarm"
	Lead       Fault = "lead"
	LoseData   Fault = "lose-data"
	Replace    Fault = "replace"
	Heal       Fault = "heal"
)

// The faults of a K3s host, two of which Talos has too. For it, Hang also strikes the next start of K3s.
const (
	WrongHostKey Fault = "wrong-host-key"
	BadChecksum  Fault = "bad-checksum"
	FullDisk     Fault = "full-disk"
	ReadOnlyUsr  Fault = "read-only-usr"
	CutUpload    Fault = "cut-upload"
	Wipe         Fault = "wipe"
)

// Faults says what each fault does.
var Faults = map[Fault]string{
	PowerOff:   "the machine goes down and stays down",
	Reboot:     "the machine reboots now",
	Disconnect: "the machine keeps running, and nothing reaches it",
	Hang:       "the machine does not come back from its next reboot",
	RollBack:   "the next upgrade comes back on the old version",
	LoseReply:  "the next write takes effect, and its reply is lost",
	Slow:       "each call takes 50 ms longer",
	NoKubelet:  "the kubelet stops",
	NoEtcd:     "the etcd member stops",
	EtcdAlarm:  "the etcd member raises NOSPACE",
	Lead:       "the etcd member becomes the leader",
	LoseData:   "the control plane's datastore is destroyed, and its config stays",
	Replace:    "a blank machine takes its place, at the same address",
	Heal:       "all faults end, and a machine that is down boots",

	WrongHostKey: "K3s: the host shows another SSH key",
	BadChecksum:  "K3s: the served binaries do not match their checksums",
	FullDisk:     "K3s: no file can be written; Talos: a recovery of etcd fails half way",
	ReadOnlyUsr:  "K3s: /usr/local is read-only",
	CutUpload:    "K3s: the connection breaks in the middle of each binary; Talos: half of etcd's file reads",
	Wipe:         "K3s: the host is reinstalled, and keeps its SSH key",
}

// Node is a simulated machine of either distribution.
type Node interface {
	// Inject fails for a fault that this kind of machine cannot have.
	Inject(Fault) error
	Close()
}
