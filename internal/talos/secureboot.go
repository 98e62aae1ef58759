package talos

import (
	"github.com/gitopsctl/gitopsctl/internal/plan"
	"github.com/gitopsctl/gitopsctl/internal/talos/installer"
	"github.com/gitopsctl/gitopsctl/internal/talos/talosdoc"
)

// An installer copies its boot loader over the signed one, and checks no signature. If the firmware then refuses the
// loader, the former Talos is out of reach too.

// dropsSecureBoot says why the node may not boot its installer's Talos, or is "".
func (r *reading) dropsSecureBoot() string {
	switch {
	case installer.Parse(r.installer()).SecureBoot:
		return ""
	case r.startup.secureBoot:
		return "the node boots with it, and its new installer is not a Secure Boot image"
	case r.startup.unread != nil:
		return "the node does not say whether it boots with it, and its new installer is not a Secure Boot image"
	}
	return ""
}

// lostSecureBoot judges the node's installer, whether it is booted now or only written in the config.
func (r *reading) lostSecureBoot() []plan.Loss {
	why := r.dropsSecureBoot()
	configured, wanted := installer.Parse(r.stored.active.text(talosdoc.InstallImage)), installer.Parse(r.installer())
	mayEnforce := r.startup.secureBoot || r.startup.unread != nil
	switch {
	case !mayEnforce || !wanted.SecureBoot:
	case configured.SecureBoot && configured.Factory() != wanted.Factory():
		why = "the new installer comes from another factory, whose key the firmware may not trust"
	case configured.Repository == "" && r.startup.factory != wanted.Factory():
		// Under contract v1.14, a config without an install disk names no installer.
		why = "the new installer may come from another factory, whose key the firmware may not trust"
	}
	if why == "" {
		return nil
	}
	return []plan.Loss{{Kind: plan.LostCapability, Target: "Secure Boot", Why: why}}
}

// checkSecureBoot lets a node stay with the images of someone's own making that it has booted securely.
func (p *planner) checkSecureBoot(r *reading) {
	configured, wanted := installer.Parse(r.stored.active.text(talosdoc.InstallImage)), installer.Parse(r.installer())
	ownMaking := wanted.Platform == ""
	stays := ownMaking && configured.Repository == wanted.Repository && r.booted.origin == originOf(r.installer())
	if why := r.dropsSecureBoot(); why != "" && !stays {
		p.block(r, "secure-boot", r.Name+" may not start again under Secure Boot: "+why,
			"set secureBoot: true; go ahead only with an image that is signed with a key which the firmware trusts")
	}
}
