package reconcile

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gitopsctl/gitopsctl/internal/kube"
)

// fleet is what the moves change of the spec.
type fleet struct {
	// maxPods and providerID are flags of worker1's kubelet, which its machine shows.
	maxPods    int
	providerID string
	// release is an index into the distribution's releases.
	release   int
	secrets   map[string]string
	manifests map[string]string
}

// releases are each distribution's first version, a patch release of it, and the next minor.
var releases = map[string][]string{
	"Talos": {"talos: {version: v1.12.6}", "talos: {version: v1.12.7}", "talos: {version: v1.13.7}"},
	"K3s":   {"k3s: {version: v1.32.0+k3s1}", "k3s: {version: v1.32.1+k3s1}", "k3s: {version: v1.33.1+k3s1}"},
	// No later minor is known.
	onNewContract.name(): {"talos: {version: v1.14.0}", "talos: {version: v1.14.1}", "talos: {version: v1.14.2}"},
}

const nextMinor = 2

func (f fleet) clone() fleet {
	secrets, manifests := map[string]string{}, map[string]string{}
	maps.Copy(secrets, f.secrets)
	maps.Copy(manifests, f.manifests)
	f.secrets, f.manifests = secrets, manifests
	return f
}

func (f fleet) render(d simulatedDistribution) (layer string, files map[string]string) {
	files = map[string]string{"vars.yaml": "unused: a value that no spec uses\n"}
	for _, name := range slices.Sorted(maps.Keys(f.secrets)) {
		files["vars.yaml"] += name + ": " + f.secrets[name] + "\n"
	}
	var flags, manifests []string
	if f.maxPods > 0 {
		flags = append(flags, fmt.Sprint("max-pods: ", f.maxPods))
	}
	if f.providerID != "" {
		flags = append(flags, fmt.Sprintf("provider-id: %q", f.providerID))
	}
	for _, name := range slices.Sorted(maps.Keys(f.manifests)) {
		files[name+".yaml"] = f.manifests[name]
		manifests = append(manifests, fmt.Sprintf("{name: %s, path: %[1]s.yaml}", name))
	}
	return fmt.Sprintf("%s\nsecretVars: vars.yaml\nworkers: {kubelet: {extraArgs: {%s}}}\nmanifests: [%s]\n",
		releases[d.name()][f.release], strings.Join(flags, ", "), strings.Join(manifests, ", ")), files
}

func configMap(name, key, value string) string {
	return fmt.Sprintf("{apiVersion: v1, kind: ConfigMap, metadata: {name: %s, namespace: default}, data: {%s: %q}}\n",
		name, key, value)
}

// move is something that a person does to the fleet or to the cluster.
type move struct {
	name string
	// harmless moves leave nothing that git cannot give back, so the controller has to follow them by itself.
	harmless bool
	// needsSync has a person first apply whatever waits.
	needsSync bool
	play      func(*watch)
}

// edit is a move that is one commit.
func edit(change func(*watch, *fleet)) func(*watch) {
	return func(w *watch) {
		f := w.fleet()
		change(w, &f)
		w.push(f)
	}
}

// thenRevert follows a commit with its revert, once the controller, and sometimes a person, has had its turn.
func thenRevert(play func(*watch)) func(*watch) {
	return func(w *watch) {
		before := w.fleet()
		play(w)
		if w.runController() != nil && w.random.IntN(2) == 0 {
			w.askPerson()
		}
		w.push(before)
	}
}

var moves = []move{
	{name: "change a flag", harmless: true, play: edit(changeFlag)},
	{name: "add a ConfigMap and revert", harmless: true, play: thenRevert(edit(addConfigMap))},
	{name: "a patch release and its revert", harmless: true, play: thenRevert(edit(func(_ *watch, f *fleet) {
		f.release = max(f.release, 1)
	}))},
	{name: "plant a secret", harmless: true, play: edit(plantSecret)},
	{name: "retire the secrets", harmless: true, play: edit(retireSecrets)},
	{name: "plant a secret and revert", harmless: true, play: thenRevert(edit(plantSecret))},

	{name: "a minor upgrade and its revert", needsSync: true, play: revertMinor},
	{name: "add a claim", harmless: true, play: edit(addClaim)},
	{name: "add a claim and revert", play: thenRevert(edit(addClaim))},
	{name: "drop a manifest", play: edit(func(w *watch, f *fleet) {
		// A manifest that uses a secret goes only together with it.
		names := slices.Sorted(maps.Keys(f.manifests))
		names = slices.DeleteFunc(names, func(name string) bool { return name == "uses" })
		if len(names) > 0 {
			delete(f.manifests, names[w.random.IntN(len(names))])
		}
	})},
	{name: "touch a hand-made object", play: edit(touchHandMade)},
	{name: "touch a hand-made object and revert", play: thenRevert(edit(touchHandMade))},
	{name: "start a bare pod, then upgrade", play: startBarePod},
	{name: "edit a node by hand", needsSync: true, play: editNodeByHand},
	{name: "edit a node by hand, and delete the record", needsSync: true, play: func(w *watch) {
		editNodeByHand(w)
		w.must(w.core().ConfigMaps(kube.Namespace).Delete(w.t.Context(), "gitopsctl", metav1.DeleteOptions{}))
	}},
	{name: "force-push", needsSync: true, play: forcePush},
}

func changeFlag(w *watch, f *fleet) { f.maxPods = 7000 + w.next() }

func addConfigMap(w *watch, f *fleet) {
	name := fmt.Sprint("settings-", w.next())
	f.manifests[name] = configMap(name, "colour", "green")
}

// plantSecret rotates and renames the secret. Neither of its places has a name that would be masked anyway.
func plantSecret(w *watch, f *fleet) {
	name, value := fmt.Sprint("s", w.next()), fmt.Sprintf("planted%x", w.random.Uint64())
	w.planted, f.secrets = append(w.planted, value), map[string]string{name: value}
	use := "lab-${{ secrets." + name + " }}-1"
	f.providerID, f.manifests["uses"] = use, configMap("uses", "greeting", "hello\n"+use+"\nbye")
}

// retireSecrets removes the secret, or puts plain text in its place.
func retireSecrets(w *watch, f *fleet) {
	f.secrets, f.providerID = nil, []string{"", "plain"}[w.random.IntN(2)]
	f.manifests["uses"] = configMap("uses", "greeting", "hello\nplain\nbye")
}

func addClaim(w *watch, f *fleet) {
	name := fmt.Sprint("claim-", w.next())
	f.manifests[name] = fmt.Sprintf(`{apiVersion: v1, kind: PersistentVolumeClaim,
  metadata: {name: %s, namespace: default},
  spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}`, name)
	w.guard("the claim "+name, func() bool {
		_, err := w.core().PersistentVolumeClaims("default").Get(w.t.Context(), name, metav1.GetOptions{})
		return err == nil
	})
}

// touchHandMade adds a key to somebody's ConfigMap, repeats one of its keys, or overwrites it.
func touchHandMade(w *watch, f *fleet) {
	name, objects := fmt.Sprint("hand-made-", w.next()), w.core().ConfigMaps("default")
	_, err := objects.Create(w.t.Context(), &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Name: name}, Data: map[string]string{"mine": "by hand"},
	}, metav1.CreateOptions{FieldManager: "kubectl-create"})
	w.must(err)
	time.Sleep(time.Duration(w.random.IntN(2)) * time.Minute)
	f.manifests[name] = []string{
		configMap(name, "ours", "from git"), configMap(name, "mine", "by hand"), configMap(name, "mine", "from git"),
	}[w.random.IntN(3)]
	w.guard("the ConfigMap "+name, func() bool {
		object, err := objects.Get(w.t.Context(), name, metav1.GetOptions{})
		return err == nil && object.Data["mine"] != ""
	})
	w.guard("the value in "+name, func() bool {
		object, err := objects.Get(w.t.Context(), name, metav1.GetOptions{})
		return err == nil && object.Data["mine"] == "by hand"
	})
}

func startBarePod(w *watch) {
	name, pods := fmt.Sprint("bare-", w.next()), w.core().Pods("default")
	_, err := pods.Create(w.t.Context(), &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: corev1.PodSpec{NodeName: "worker2"},
	}, metav1.CreateOptions{})
	w.must(err)
	w.guard("the pod "+name, func() bool {
		pod, err := pods.Get(w.t.Context(), name, metav1.GetOptions{})
		return err == nil && pod.DeletionTimestamp == nil
	})
	edit(func(_ *watch, f *fleet) { f.release = min(f.release+1, nextMinor) })(w)
	// No upgrade was left to make. A pod that stays would rightly hold up a later one.
	if w.branch[len(w.branch)-2].fleet.release == nextMinor {
		w.treasures = w.treasures[:len(w.treasures)-1]
		w.must(pods.Delete(w.t.Context(), name, metav1.DeleteOptions{}))
	}
}

func revertMinor(w *watch) {
	thenRevert(func(w *watch) {
		edit(func(_ *watch, f *fleet) { f.release = nextMinor })(w)
		w.guard("the minor version of worker1", func() bool {
			runs := w.machineOf("worker1")
			return strings.HasPrefix(runs, "v1.13.") || strings.HasPrefix(runs, "v1.33.")
		})
	})(w)
}

func editNodeByHand(w *watch) {
	value := 7000 + w.next()
	w.setByHand(value)
	w.guard("a hand edit", func() bool { return runsWith(w.machineOf("worker1"), "max-pods", value) })
}

// forcePush takes a commit that was applied off the branch. The cluster keeps it until somebody commits again.
func forcePush(w *watch) {
	edit(changeFlag)(w)
	_ = w.runController()
	value := w.fleet().maxPods
	w.branch = w.branch[:len(w.branch)-1]
	w.checkOut(w.fleet())
	serial := w.serial
	w.guard("a commit that was pushed away", func() bool {
		return w.serial > serial || runsWith(w.machineOf("worker1"), "max-pods", value)
	})
}
