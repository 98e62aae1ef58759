package machineconfig

import (
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2"
	"github.com/siderolabs/talos/pkg/machinery/config/types/v1alpha1"
	"github.com/siderolabs/talos/pkg/machinery/constants"
)

// containerdSettings is the file that Talos merges into containerd's config.
const containerdSettings = "/etc/" + constants.CRICustomizationConfigPart

func canCreate(name string) bool {
	top, _, _ := strings.Cut(strings.TrimLeft(name, "/"), "/")
	return top == "var" || path.Dir(name) == constants.ManifestsDirectory || name == containerdSettings
}

// checkFiles finds the files that Talos accepts, and then fails to write as it boots.
func checkFiles(main *v1alpha1.Config) []finding {
	var findings []finding
	customised := false
	for _, file := range main.MachineConfig.MachineFiles {
		name := file.FilePath
		switch {
		case !slices.Contains([]string{"create", "overwrite", "append"}, file.FileOp):
			message := fmt.Sprintf("the file %s has no valid op, and the node would not boot", name)
			findings = append(findings, finding{message: message, hint: "op is create, overwrite or append"})
		case file.FileOp == "create" && !canCreate(name):
			message := fmt.Sprintf("Talos creates files only under /var, and would not boot with %s", name)
			findings = append(findings, finding{message: message, hint: "a file that exists takes op: overwrite"})
		case name == containerdSettings && customised:
			findings = append(findings, finding{
				path: "machine.files", hint: "patches append files; put both contents in one",
				message: fmt.Sprintf("machine.files has %s twice, and Talos takes only one", name),
			})
		case name == containerdSettings:
			customised = true
			findings = append(findings, checkTOML(finding{path: "machine.files"}, name, file.FileContent)...)
		}
	}
	return findings
}

// checkTOML fills in a finding if a part of containerd's config cannot be read.
func checkTOML(f finding, name, content string) []finding {
	err := toml.Unmarshal([]byte(content), &map[string]any{})
	if err == nil {
		return nil
	}
	// The library's message may quote the file.
	f.message = name + " is not TOML, and containerd would not start"
	if mistake, ok := errors.AsType[*toml.DecodeError](err); ok {
		line, _ := mistake.Position()
		f.hint = fmt.Sprintf("look at line %d of its content", line)
	}
	return []finding{f}
}
