package k3sconf

import (
	"bytes"
	"fmt"
	"path"
)

// The places on a host.
const (
	ConfigFile     = "/etc/rancher/k3s/config.yaml"
	DropInDir      = ConfigFile + ".d/"
	RegistriesFile = "/etc/rancher/k3s/registries.yaml"
	TokenFile      = "/etc/rancher/k3s/token"
	AgentTokenFile = "/etc/rancher/k3s/agent-token"
	Kubeconfig     = "/etc/rancher/k3s/k3s.yaml"
	DataDir        = "/var/lib/rancher/k3s"
	Binary         = "/usr/local/bin/k3s"
	// EnrollmentFile says whether the node founded its cluster or joined it. That depends on
	// the live cluster, so the file is never rendered or compared. Hosts have it under this spelling.
	EnrollmentFile = DropInDir + "10-gitopsctl-enrolment.yaml"
)

// Header opens each file that we write, and tells it from other people's.
const Header = "# Written by gitopsctl. Change the cluster's spec instead of this file.\n"

// Ours reports whether we wrote a file.
func Ours(content []byte) bool { return bytes.HasPrefix(content, []byte(Header)) }

// KubeletDir holds the kubelet's drop-ins.
func KubeletDir(dataDir string) string { return path.Join(dataDir, "agent/etc/kubelet.conf.d") + "/" }

// KubeletFile is our drop-in among them.
func KubeletFile(dataDir string) string { return KubeletDir(dataDir) + "50-gitopsctl.conf" }

// Unit is the systemd service that runs K3s. The names are the install script's.
type Unit string

// The units.
const (
	Server Unit = "k3s.service"
	Agent  Unit = "k3s-agent.service"
	// ansibleAgent is what older Ansible roles call an agent.
	ansibleAgent Unit = "k3s-node.service"
)

// Units lists every name that K3s is looked for under.
var Units = []Unit{Server, Agent, ansibleAgent}

// File is where the unit is defined.
func (u Unit) File() string { return "/etc/systemd/system/" + string(u) }

// DropInDir holds other people's additions to the unit.
func (u Unit) DropInDir() string { return u.File() + ".d/" }

// EnvFile holds the proxy environment.
func (u Unit) EnvFile() string { return u.File() + ".env" }

// EnvFiles lists every file that the unit takes variables from; a later one wins.
func (u Unit) EnvFiles() []string {
	name := string(u[:len(u)-len(".service")])
	return []string{"/etc/default/" + name, "/etc/sysconfig/" + name, u.EnvFile()}
}

// Text is the unit's definition. It passes no flags, since they would beat config.yaml.
func (u Unit) Text(binary string, server bool) []byte {
	command := "agent"
	if server {
		command = "server"
	}
	env := u.EnvFiles()
	return fmt.Appendf(nil, Header+unitText, command, env[0], env[1], env[2], binary)
}

const unitText = `[Unit]
Description=K3s %[1]s
Wants=network-online.target
After=network-online.target

[Service]
Type=notify
EnvironmentFile=-%[2]s
EnvironmentFile=-%[3]s
EnvironmentFile=-%[4]s
ExecStartPre=-/sbin/modprobe -a br_netfilter overlay
ExecStart=%[5]s %[1]s
Restart=always
RestartSec=5s
TimeoutStartSec=0
# Containers outlive a restart.
KillMode=process
Delegate=yes
LimitCORE=infinity
LimitNOFILE=1048576
LimitNPROC=infinity
TasksMax=infinity

[Install]
WantedBy=multi-user.target
`
