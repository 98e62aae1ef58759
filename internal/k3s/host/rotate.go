package host

// Rotator is what a rotation asks of a host.
type Rotator interface{}
