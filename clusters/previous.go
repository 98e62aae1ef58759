package clusters

// PreviousTalosSecrets is what one rotation has replaced. What it left alone is empty.
type PreviousTalosSecrets struct{}

// PreviousK3sSecrets is what one rotation has replaced. What it left alone is empty.
type PreviousK3sSecrets struct {
	Token, AgentToken string
}

// K3sAuthorities are the certificate authorities that a K3s cluster is to have.
type K3sAuthorities struct{}
