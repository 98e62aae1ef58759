package k3sconf

// AuthorityPrefix begins the name of each certificate authority that a rotation makes. It tells those from K3s's
// own, which no secrets file has ever held.
const AuthorityPrefix = "gitopsctl-"
