package version

// The minors of Talos 1.x that can be rendered and managed.
const (
	// OldestContract and NewestContract bound the contracts that a spec may name.
	OldestContract = 9
	NewestContract = 14
	// Machinery is the Talos whose config types and generator are linked in.
	Machinery = 13
	// OldestManaged and NewestManaged bound the running nodes whose API is known.
	OldestManaged = 11
	NewestManaged = 14
)

// kubernetesMinors holds each Talos minor's oldest and newest Kubernetes 1.x.
// Machinery's own table stops at its release, one short of the nodes that we manage.
var kubernetesMinors = map[int][2]int{
	9:  {27, 32},
	10: {28, 33},
	11: {29, 34},
	12: {30, 35},
	13: {31, 36},
	14: {32, 37},
}

// TalosManaged reports whether a node that runs this Talos can be managed.
func TalosManaged(talos Version) bool {
	return talos.Major == 1 && talos.Minor >= OldestManaged && talos.Minor <= NewestManaged
}

// KubernetesRange returns the Kubernetes minors that a Talos runs. It is false for an unknown Talos.
func KubernetesRange(talos Version) (oldest, newest Version, ok bool) {
	minors, ok := kubernetesMinors[talos.Minor]
	if !ok || talos.Major != 1 {
		return Version{}, Version{}, false
	}
	return Version{Major: 1, Minor: minors[0]}, Version{Major: 1, Minor: minors[1]}, true
}

// TalosRuns reports whether a Talos supports a Kubernetes.
func TalosRuns(talos, kubernetes Version) bool {
	oldest, newest, ok := KubernetesRange(talos)
	return ok && kubernetes.CompareMinor(oldest) >= 0 && kubernetes.CompareMinor(newest) <= 0
}

// TalosInstallerAccepts reports whether the installer of target replaces a running Talos:
// it takes two minors up and one down. Upstream advises one minor at a time.
func TalosInstallerAccepts(running, target Version) bool {
	_, _, known := KubernetesRange(target)
	return known && running.Major == 1 && running.Minor >= target.Minor-2 && running.Minor <= target.Minor+1
}

// EtcdOf returns the minor of etcd that a Talos runs, unless its config names an image.
func EtcdOf(talos Version) Version {
	switch {
	case talos.Minor >= 14:
		return Version{Major: 3, Minor: 7}
	case talos.Minor >= 11:
		return Version{Major: 3, Minor: 6}
	}
	return Version{Major: 3, Minor: 5}
}
