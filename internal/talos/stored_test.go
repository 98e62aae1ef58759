package talos

import (
	"os"
	"strings"
	"testing"

	"github.com/gitopsctl/gitopsctl/internal/version"
)

// Records and marks hold these digests, keyed, as the first release computed them. If one moved, by a change
// here or in machinery's encoding, every such node would seem to have drifted.
func TestStoredLiveDigests(t *testing.T) {
	for _, test := range []struct{ file, schematic, config, live string }{
		{
			file:   "controlplane.yaml",
			config: "f9d18e401d4b3b126d7677de60b98f7bad049f204697d0ac13e144d212cd9dd7",
			live:   "2f9491773cee350b2d9057b5c6c16ad48de65b0f32004861d2fa158cae24c130",
		},
		{
			file:   "worker.yaml",
			config: "a654a40cee9439ff511aeea461ca7dc6a67c899f7730f4f1ef13bbfb6eaabe91",
			live:   "c51e8ce80fa18eba4cad98298bb3176aa234ed2d44c8dec6a1996093d68236ef",
		},
		{
			file: "hand-written.yaml", schematic: strings.Repeat("ab", 32),
			config: "a7d7ee4bd9ffa7a7ca120e3bd40549816860fbdfbe8e348567a2f60222743f5e",
			live:   "7dc464e6488bad3b3d4b147bf04bf91532595c30808da63566a248cb72da6f49",
		},
	} {
		raw, err := os.ReadFile("testdata/v1/" + test.file)
		if err != nil {
			t.Fatal(err)
		}
		parsed, err := parseConfig(raw)
		if err != nil {
			t.Fatal(err)
		}
		if parsed.digest != test.config {
			t.Errorf("%s-config: got %s", test.file, parsed.digest)
		}
		booted := release{version: version.MustParse("v1.12.6"), schematic: test.schematic}
		if got := (condition{config: parsed, release: booted}).digest(); got != test.live {
			t.Errorf("%s-live: got %s", test.file, got)
		}
	}
}

// The first release took the kinds and fields of Talos 1.14 as they were written, and a record may hold that digest.
func TestStoredDigestsOfTheNewKinds(t *testing.T) {
	raw, err := os.ReadFile("testdata/v1/new-kinds.yaml")
	must(t, err)
	c := mustParse(t, string(raw))
	if got := c.parsed.FormerDigest(); got != "fb2158ea5691752aae6c60813cac432094e5d1c5309448a267ae0c32664103fe" {
		t.Errorf("as the first release: got %s", got)
	}
	if c.digest != "bb643ac4f4c19483168e623fa877533fefc7a592d606dfaa8f3e5ab58d41a1d2" {
		t.Errorf("as today: got %s", c.digest)
	}
}
