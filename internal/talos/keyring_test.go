package talos

import (
	stdx509 "crypto/x509"
	"slices"
	"testing"
	"time"

	talosconfig "github.com/siderolabs/talos/pkg/machinery/config"
	"github.com/siderolabs/talos/pkg/machinery/config/generate/secrets"
)

// An API server verifies as this does, at every request of a connection that a long rollout keeps open.
func TestOneKubernetesCertificateWorksUnderEachCAForAWholeRun(t *testing.T) {
	var cas []*keyPair
	for range 4 {
		ca, err := secrets.NewKubernetesCA(time.Now().Add(-time.Hour), talosconfig.TalosVersionCurrent)
		if err != nil {
			t.Fatal(err)
		}
		cas = append(cas, &keyPair{Crt: ca.CrtPEM, Key: ca.KeyPEM})
	}
	known := generations{current: cas[0], previous: cas[1:3]}
	for name, c := range map[string]struct {
		ring keyring
		want []bool
	}{
		"in any phase": {known.inAnyPhase(), []bool{true, true, true, false}},
		"as a proof":   {known.showing(cas[0]), []bool{true, false, false, false}},
	} {
		shown, err := c.ring.kubernetesCertificate()
		if err != nil {
			t.Fatal(err)
		}
		chain, _ := stdx509.ParseCertificates(slices.Concat(shown.Certificate...))
		for i, ca := range cas {
			options := stdx509.VerifyOptions{
				Roots: only(ca).memberTLS().RootCAs, Intermediates: stdx509.NewCertPool(),
				KeyUsages:   []stdx509.ExtKeyUsage{stdx509.ExtKeyUsageClientAuth},
				CurrentTime: time.Now().Add(24 * time.Hour),
			}
			for _, intermediate := range chain[1:] {
				options.Intermediates.AddCert(intermediate)
			}
			if _, err := chain[0].Verify(options); (err == nil) != c.want[i] {
				t.Errorf("%s, a server with CA %d answers %v", name, i, err)
			}
		}
	}
}
