package topf

import (
	"cmp"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/gitopsctl/gitopsctl/internal/edit/importer"
	"github.com/gitopsctl/gitopsctl/internal/talos/installer"
	"github.com/gitopsctl/gitopsctl/internal/yaml/yamlnode"
)

// schematicSetting returns the schematicId that holds for a node, or nil.
func (s *source) schematicSetting(n *node) *yamlnode.Node {
	return cmp.Or(text(n.entry, "schematicId"), text(s.root, "schematicId"))
}

// readSchematics reads the files that schematicId names with an "@".
func (s *source) readSchematics() {
	for _, n := range s.nodes {
		setting := s.schematicSetting(n)
		name, isFile := strings.CutPrefix(yamlnode.Text(setting), "@")
		if !isFile {
			n.schematicID = cmp.Or(name, installer.EmptySchematic)
			continue
		}
		path := s.path(name)
		// Any other name might be one that means something in a cluster's folder.
		if name = filepath.Clean(name); !filepath.IsLocal(name) || !strings.Contains(name, "schematic") {
			name = filepath.Join("schematics", filepath.Base(name))
		}
		f := s.load(s.at(setting), path, filepath.ToSlash(name), true)
		n.schematic = &result{place: &place{file: f}, node: n}
	}
}

// identifySchematics gives each node its schematic's ID. Loading a spec computes those.
func (s *source) identifySchematics() error {
	trial, contexts := s.trial(), s.contexts()
	for i, n := range s.nodes {
		r := n.schematic
		if r == nil {
			continue
		}
		s.resolve(r, contexts[n])
		for _, p := range r.pieces {
			if p.action == nil {
				continue
			}
			if secrets := s.secretsOf(r, p.action); secrets != nil {
				s.Fail(r.at(p.action.line), "a schematic is sent to the factory, so it cannot hold an encrypted value",
					revealHint(secrets...))
			}
		}
		if err := s.Err(); err != nil {
			return err
		}
		name := fmt.Sprintf("schematics/%d.yaml", i)
		trial.Files[name] = &importer.File{Plain: []byte(importer.Escape(r.text))}
		trial.Origins[name] = importer.Origin{Position: r.at(0), SourceLine: r.sourceLine(r.text)}
		yamlnode.Set(trial.Nodes[i].Settings, yamlnode.String(name), "schematic")
	}
	loaded, _, err := trial.Try()
	if loaded == nil {
		return err
	}
	for i, n := range s.nodes {
		if n.schematic != nil {
			n.schematicID = loaded.Nodes[i].Schematic.ID
		}
	}
	return nil
}

// image returns the installer that topf gives a node before any patch.
func (s *source) image(n *node) string {
	platform := cmp.Or(s.setting(n, "platform"), "metal")
	secure := secureBoot(n.entry) || secureBoot(s.root)
	repository := installer.FromFactory(s.setting(n, "factory"), platform, n.schematicID, secure)
	return repository + ":" + s.talosVersion(n.entry)
}

// setImages gives each node the settings that name its installer. Where a patch puts another in place of topf's,
// they name that one, so that an upgrade installs it.
func (s *source) setImages(wanted []importer.Config) {
	var files []*file
	users := map[*file][]*result{}
	for i, n := range s.nodes {
		declared, final := installer.Parse(s.image(n)), cmp.Or(wanted[i].InstallImage(), s.image(n))
		patched, used := installer.Parse(final), ""
		release, _ := patched.Release()
		ownTag := patched.Version != release.String() && patched.Version != declared.Version
		spelt, secret := n.patchedImage()
		switch {
		case patched.Schematic == declared.Schematic && patched.SecureBoot == declared.SecureBoot &&
			patched.Factory() == declared.Factory() && (patched.Schematic != "" || patched == declared):
			used = s.draft.SetImage(n.Node, declared.Repository, s.schematicsFor(n))
		case secret:
			// With no setting, an upgrade takes the image from the patch.
		case spelt != "" && ownTag, strings.Contains(spelt, "vars."), strings.Contains(spelt, "secrets."):
			// No version gives the tag of someone's own build, and a variable must stay one.
			yamlnode.Set(n.Spelt, yamlnode.String(spelt), "installImage")
		default:
			used = s.draft.SetImage(n.Node, patched.Repository, s.schematicsFor(n))
		}
		switch r := n.schematic; {
		case r == nil:
		case used != n.schematicID:
			s.note(r.at(0), "this schematic is not carried over for the nodes whose installer a patch or "+
				"a factory of their own names")
		default:
			if users[r.file] == nil {
				files = append(files, r.file)
			}
			users[r.file] = append(users[r.file], r)
		}
	}
	for _, f := range files {
		if f.template == nil {
			s.addSchematic(f.name, importer.Escape(f.plain.text), users[f])
			continue
		}
		for _, form := range s.formsOf(users[f], false) {
			var results []*result
			for _, o := range form.outlines {
				results = append(results, o.result)
			}
			text, _ := s.spell(form, len(results) > 1)
			s.addSchematic(form.name(results[0].node.Label()), text, results)
		}
	}
}

// followPatchedVersions gives a node the version of the installer that a patch names, since topf upgrades it to that.
func (s *source) followPatchedVersions(wanted []importer.Config) {
	for i, n := range s.nodes {
		if release, named := wanted[i].InstallerRelease(); named && release.String() != s.talosVersion(n.entry) {
			s.draft.FollowInstallers(wanted)
			return
		}
	}
}

// schematicsFor spells out the schematic that a node has when topf.yaml names none.
func (s *source) schematicsFor(n *node) map[string]*yamlnode.Node {
	if setting := s.schematicSetting(n); setting != nil {
		setting.Value = n.schematicID
		return map[string]*yamlnode.Node{n.schematicID: setting}
	}
	return map[string]*yamlnode.Node{n.schematicID: yamlnode.At(yamlnode.Map(), "customization")}
}

func (s *source) addSchematic(name, text string, users []*result) {
	d := s.draft
	for i, wanted := 2, name; d.Files[name] != nil; i++ {
		name = suffixed(wanted, fmt.Sprint(i))
	}
	d.Files[name] = &importer.File{Plain: []byte(text)}
	d.Origins[name] = importer.Origin{Position: users[0].at(0), SourceLine: users[0].sourceLine(text)}
	for _, r := range users {
		setting := s.schematicSetting(r.node)
		setting.Value = name
		carry(r.node.entry, "schematicId", r.node.Settings, setting, "schematic")
	}
}

// patchedImage returns the installer as the last patch that sets it spells it, and whether that patch is encrypted.
func (n *node) patchedImage() (spelt string, secret bool) {
	for _, l := range slices.Backward(n.listings) {
		for _, document := range slices.Backward(mustRead(string(l.Plain))) {
			if image := (importer.Config{document}).InstallImage(); image != "" {
				return image, l.Secret
			}
		}
	}
	return "", false
}
