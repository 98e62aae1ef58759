package clusters

// PreviousTalosSecrets is what one rotation has replaced. What it left alone is empty.
type PreviousTalosSecrets struct{}
