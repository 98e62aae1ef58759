package driver

import (
	"context"
	"io"
	"time"

	"github.com/gitopsctl/gitopsctl/internal/datastore"
)

// Restorer is a distribution's share of a restore.
type Restorer interface {
	// CheckSnapshot holds a snapshot against the spec's secrets, and asks no node. It proposes no task.
	CheckSnapshot(snapshot Snapshot) Proposal
	// RestoreMark reads the mark that a control plane keeps outside its datastore, where a wipe spares it.
	// It is nil if there is none.
	RestoreMark(ctx context.Context, node string) ([]byte, error)
	// SetRestoreMark writes that mark, and takes it away if it is nil.
	SetRestoreMark(ctx context.Context, node string, mark []byte) error
}

// RestoreProposer is an observation's share of a restore.
type RestoreProposer interface {
	// Secrets stands for the secrets that the datastore depends on, as the control planes have them.
	Secrets() []datastore.Secret
	// ProposeRestore gives the tasks that are left from restore.Stage on. They run in their order, with no gate, drain
	// or mark on a Node, and Run.Mark and Run.Record do nothing. Tasks on workers that follow each other may
	// run together. After the last, every control plane that answers is healthy on the snapshot's data.
	// From RestoreLoaded on, a task with the action plan.Restore means that the snapshot is loaded once more.
	ProposeRestore(ctx context.Context, view View, restore Restore) (Proposal, error)
}

// Snapshot is a saved datastore that has been opened.
type Snapshot struct {
	Name  string
	Taken time.Time
	// Origin is nil for a snapshot that does not say, as those of the first release and unencrypted ones.
	Origin *datastore.Origin
	Data   *datastore.Copy
}

// RestoreStage is how far a restore has come. It only moves forwards.
type RestoreStage int

// The stages. Their numbers are stored.
const (
	// RestoreBegun means that any control plane may still hold the data from before.
	RestoreBegun RestoreStage = iota
	// RestoreEmptied means that none does, so that data on the founder is the snapshot's.
	RestoreEmptied
	// RestoreLoaded means that the founder has served the snapshot's data, which must not be wiped again.
	RestoreLoaded
)

// Restore is a restore that is asked for, or taken up again.
type Restore struct {
	Snapshot Snapshot
	Stage    RestoreStage
	// Founder is the control plane that gets the snapshot. It is empty until Advance has named one.
	Founder string
	// Advance writes the stage on every control plane that has a config by now. A task calls it before it does what
	// relies on that stage, and no task on a worker does.
	Advance func(ctx context.Context, run Run, stage RestoreStage, founder string) error
	// Salvage keeps what take writes, encrypted, beside the cluster's snapshots. It takes damaged data too.
	Salvage func(ctx context.Context, run Run, node string, take func(to io.Writer) error) error
}
