package k3s

import (
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/gitopsctl/gitopsctl/internal/k3s/host"
	"github.com/gitopsctl/gitopsctl/internal/k3s/k3sconf"
	"github.com/gitopsctl/gitopsctl/internal/plan"
)

// binaryPlaces are tried in order. On Flatcar /usr is read-only, and on bootc /opt as well.
var binaryPlaces = []string{k3sconf.Binary, "/opt/bin/k3s", host.BinaryInVar}

// foldersAbove lists a file's folder, and each one that holds it, nearest first.
func foldersAbove(file string) (folders []string) {
	for path.IsAbs(file) && file != "/" {
		file = path.Dir(file)
		folders = append(folders, file)
	}
	return folders
}

// binaryFolders are those that canWrite has to know of.
func (s *survey) binaryFolders() []string {
	folders := foldersAbove(s.config.binary)
	for _, place := range binaryPlaces {
		folders = append(folders, foldersAbove(place)...)
	}
	slices.Sort(folders)
	return slices.Compact(folders)
}

// canWrite reports whether a file's folder is writable, or can be made.
func (s *survey) canWrite(file string) bool {
	for _, folder := range foldersAbove(file) {
		if s.facts.Exists[folder] {
			return s.facts.Writable[folder]
		}
	}
	return false
}

// binaryTarget is where a new binary goes.
func (s *survey) binaryTarget() string {
	if path.Base(s.config.binary) == "k3s" && s.canWrite(s.config.binary) {
		return s.config.binary
	}
	return binaryPlaces[max(0, slices.IndexFunc(binaryPlaces, s.canWrite))]
}

// checkInstallDir is for a host that needs a new binary.
func (p *proposal) checkInstallDir(o *observed) {
	s, blocker := o.survey, plan.Blocker{Name: "install-dir", Target: o.Name}
	switch target := s.binaryTarget(); {
	case !s.canWrite(target):
		blocker.Message = fmt.Sprintf("%s has no place for K3s: none of %s can be written",
			o.Name, strings.Join(binaryPlaces, ", "))
		blocker.Hint, blocker.Final = "make one of their folders writable", true
	case s.facts.Version != "" && !s.canWrite(s.config.binary):
		blocker.Message = fmt.Sprintf("K3s %s is part of the image of %s: %s is read-only",
			s.facts.Version, o.Name, s.config.binary)
		blocker.Hint = fmt.Sprintf("boot an image with K3s %s; going ahead runs %s instead, on later images too",
			o.version, target)
	default:
		return
	}
	p.Block(blocker)
}
