package talhelper

import (
	"regexp"
	"slices"

	"github.com/siderolabs/talos/pkg/machinery/constants"

	"github.com/gitopsctl/gitopsctl/internal/edit/importer"
	"github.com/gitopsctl/gitopsctl/internal/talos/talosdoc"
	"github.com/gitopsctl/gitopsctl/internal/version"
	"github.com/gitopsctl/gitopsctl/internal/yaml/yamlnode"
)

// A base is what a talconfig for Talos 1.14 is taken to generate. talhelper was last built with Talos v1.14.0-alpha.2,
// and many a repository has patches that do not fit what that generates. So each base is tried in turn.
type base int

const (
	// released is contract v1.14. It is tried only if a patch has a kind that the alpha lacks.
	released base = iota
	// alpha is what talhelper generates, and the documents of any further kinds that the patches have.
	alpha
	// previous is contract v1.13, which is what the nodes still have if talhelper has refused their patches since.
	previous
)

const previousContract = "v1.13"

var (
	// alphaGenerates are the new kinds that talhelper generates, and alphaAccepts the others that it reads.
	alphaGenerates = []string{
		talosdoc.DiscoveryServiceKind, talosdoc.ResolverKind, trimKind, talosdoc.NetworkKind, talosdoc.AdmissionKind,
		"KubeAuditPolicyConfig", talosdoc.AuthenticationKind, talosdoc.AuthorizerKind, talosdoc.EncryptionKind,
		talosdoc.APIServerKind, talosdoc.ControllerManagerKind, talosdoc.SchedulerKind, talosdoc.ProxyKind,
		talosdoc.FlannelKind,
	}
	alphaAccepts = []string{
		"HTTPProbeConfig", "ImageCacheConfig", "LVMLogicalVolumeConfig", "LVMVolumeGroupConfig", "SysctlConfig",
		"SysfsConfig",
	}
	// newDefaults are the generated documents that no older setting becomes.
	newDefaults = []string{talosdoc.AuthenticationKind, trimKind, "SecurityProfileConfig", "VolumeConfig"}

	// A template is no YAML yet, so kinds are looked for in the text.
	kindLine = regexp.MustCompile(`(?m)^[^#\n]*\bkind["']?:\s*["']?(\w+)`)
)

const trimKind = "FilesystemTrimConfig"

// chooseBase passes over a base that does not apply. Before Talos 1.14 only the last does.
func (s *source) chooseBase(patches stages) {
	if declared, err := version.Parse(yamlnode.Text(s.draft.Spec, "talos", "contract")); err != nil ||
		declared.Minor <= version.Machinery {
		s.base = previous
		return
	}
	for _, p := range slices.Concat(slices.Concat(patches[:]...)...) {
		for _, match := range kindLine.FindAllSubmatch(p.file.Plain, -1) {
			kind := string(match[1])
			known := slices.Contains(alphaGenerates, kind) || slices.Contains(alphaAccepts, kind)
			if !known && talosdoc.Since(kind) > version.Machinery {
				s.laterKinds = append(s.laterKinds, kind)
			}
		}
	}
	if s.base == released && s.laterKinds == nil {
		s.base = alpha
	}
	const otherwise = "; if the plan is not empty, start from what the nodes have with \"import live\""
	switch s.base {
	case released:
		s.draft.Note("talhelper v3.1.16 does not know %s, so the patches were applied to what Talos 1.14 generates"+
			otherwise, s.laterKinds[0])
	case alpha:
		s.draft.Note("for Talos 1.14, talhelper generates only some of the new documents, and names the key of the " +
			"stored Secrets key1. The spec keeps that as contract v1.13 with patches" + otherwise)
	case previous:
		yamlnode.Get(s.draft.Spec, "talos", "contract").Value = previousContract
		s.draft.Note("the patches do not fit what talhelper generates for Talos 1.14, so the spec has contract v1.13" +
			otherwise)
	}
}

// generates reports whether the base has a new kind in place of its old fields.
func (s *source) generates(kind string) bool {
	return s.base == released || slices.Contains(alphaGenerates, kind) ||
		slices.Contains(s.laterKinds, kind) && talosdoc.ReplacedBy(kind) != nil
}

// raise gives configs of contract v1.13 the documents of the base, and the draft its contract.
func (s *source) raise(configs []importer.Config) error {
	generated, err := s.draft.Configs()
	if err != nil {
		return err
	}
	for i, c := range configs {
		moveCustomCNI(c.Main())
		c = importer.ConfigOf(c.Documents().Raised(s.generates))
		for _, document := range generated[i] {
			kind, own := yamlnode.Text(document, "kind"), c.Find(importer.DocumentID(document))
			switch {
			case !s.generates(kind):
			case kind == talosdoc.EncryptionKind:
				*own = *document
			case slices.Contains(newDefaults, kind) && own != nil:
				*own = *talosdoc.Over(own, document)
			case slices.Contains(newDefaults, kind):
				c = append(c, document)
			}
		}
		_, probes := talosdoc.StartupProbes.Split()
		yamlnode.Delete(c.Find(talosdoc.APIServerKind), probes...)
		if s.base == alpha {
			s.asTheAlphaHasIt(c)
		}
		if configs[i], err = c.Normal(); err != nil {
			return err
		}
	}
	if s.base == alpha {
		yamlnode.Get(s.draft.Spec, "talos", "contract").Value = previousContract
	}
	return nil
}

// moveCustomCNI makes extra manifests of its URLs, as talhelper does once there is no field for them.
func moveCustomCNI(main *yamlnode.Node) {
	if cni := yamlnode.Get(main, "cluster", "network", "cni"); yamlnode.Text(cni, "name") == constants.CustomCNI {
		yamlnode.Append(main, yamlnode.Items(cni, "urls"), "cluster", "extraManifests")
		*cni = *yamlnode.At(yamlnode.String(constants.NoneCNI), "name")
	}
}

// asTheAlphaHasIt makes the two changes in which the alpha's documents differ from the release's.
func (s *source) asTheAlphaHasIt(c importer.Config) {
	if names := yamlnode.Get(s.root, "additionalApiServerCertSans"); len(yamlnode.Items(names)) > 0 {
		s.note(names, "additionalApiServerCertSans is not carried over; talhelper drops it for Talos 1.14. "+
			"To have those names, put them in a patch, as certExtraSANs of KubeAPIServerConfig")
		yamlnode.Delete(c.Find(talosdoc.APIServerKind), "certExtraSANs")
	}
	for _, entry := range yamlnode.Items(c.Find(talosdoc.EncryptionKind), "config", "resources") {
		providers := yamlnode.Get(entry, "providers")
		providers.Content = providers.Content[:1]
		for _, key := range yamlnode.Items(providers.Content[0], "secretbox", "keys") {
			yamlnode.Set(key, yamlnode.String("key1"), "name")
			s.draft.Vars.Hide("secretboxEncryptionSecret", "", yamlnode.Text(key, "secret"))
		}
	}
}
