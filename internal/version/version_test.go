package version

import "testing"

func TestParse(t *testing.T) {
	for text, want := range map[string]string{
		"1.12.6": "v1.12.6", "v1.10": "v1.10.0", "v1.32.0+k3s1": "v1.32.0+k3s1", "1.14.0-rc.1": "v1.14.0-rc.1",
		"": "", "1": "", "latest": "", "v1.2.x": "", "1.2.3.4": "", "1.99999999999999999.0": "",
	} {
		v, err := Parse(text)
		if (err != nil) != (want == "") || (err == nil && v.String() != want) {
			t.Errorf("Parse(%q) = %s, %v; want %q", text, v, err, want)
		}
	}
}

func TestCompare(t *testing.T) {
	ascending := []string{
		"1.9.9", "1.10.0-alpha.2", "1.10.0-alpha.10", "1.10.0-rc.1", "1.10.0", "1.10.1+k3s2", "1.10.1+k3s10",
		"1.10.2+k3s1", "2.0.0",
	}
	for i, a := range ascending {
		for j, b := range ascending {
			if got, want := MustParse(a).Compare(MustParse(b)), max(-1, min(1, i-j)); got != want {
				t.Errorf("%s compared with %s is %d, want %d", a, b, got, want)
			}
		}
	}
}

func TestTalosTables(t *testing.T) {
	talos := MustParse("1.12.6")
	for kubernetes, want := range map[string]bool{"1.29.9": false, "1.30.0": true, "1.35.9": true, "1.36.0": false} {
		if got := TalosRuns(talos, MustParse(kubernetes)); got != want {
			t.Errorf("Talos 1.12 runs Kubernetes %s: %v", kubernetes, got)
		}
	}
	for running, want := range map[string]bool{"1.9.9": false, "1.10.0": true, "1.13.9": true, "1.14.0": false} {
		if got := TalosInstallerAccepts(MustParse(running), talos); got != want {
			t.Errorf("the installer of 1.12 accepts %s: %v", running, got)
		}
	}
	for running, want := range map[string]bool{"1.10.9": false, "1.11.0": true, "1.14.0": true, "1.15.0": false} {
		if got := TalosManaged(MustParse(running)); got != want {
			t.Errorf("%s is managed: %v", running, got)
		}
	}
}
