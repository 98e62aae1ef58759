package rotate

// K3s is what can be rotated on K3s.
var K3s = Distribution{name: "K3s"}
