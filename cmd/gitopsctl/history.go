package main

import (
	"os"
	"os/user"
	"strings"

	"github.com/gitopsctl/gitopsctl/internal/plan"
)

// atTerminal names the person who typed the command, as LOGIN@HOST.
func atTerminal() plan.Starter {
	login := ""
	if current, err := user.Current(); err == nil {
		login = current.Username
	}
	host, _ := os.Hostname()
	return plan.Starter{Via: plan.ViaTerminal, Who: strings.Trim(login+"@"+host, "@")}
}
