package configs

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/gitopsctl/gitopsctl/clusters"
	"github.com/gitopsctl/gitopsctl/internal/edit/importer"
	"github.com/gitopsctl/gitopsctl/internal/yaml/yamlnode"
)

var (
	extensions = regexp.MustCompile(`(?i)([._-](sops|enc|encrypted))?\.ya?ml$`)
	roleFile   = regexp.MustCompile(`(?i)^(control[-_]?plane|init|worker|join)$`)
	ipv4       = regexp.MustCompile(`\d+\.\d+\.\d+\.\d+`)
	notInName  = regexp.MustCompile(`[^a-z0-9.]+`)
)

func (c *config) stem() string { return extensions.ReplaceAllString(path.Base(c.file), "") }

// impersonal reports whether several machines can have the config.
func (c *config) impersonal() bool {
	return c.Hostname() == "" && c.readAt == "" && len(staticAddresses(c.Config)) == 0
}

// forRole reports whether the config is one that talosctl has made for all nodes of a role.
func (c *config) forRole() bool { return c.impersonal() && roleFile.MatchString(c.stem()) }

// findNodes gives each config the machines that have it. It guesses no address.
func (s *source) findNodes() error {
	s.dropCopies()
	for _, flag := range s.options.Nodes {
		if err := s.assign(flag); err != nil {
			return fmt.Errorf("--node %s: %w", flag, err)
		}
	}
	endpoints, nodes := s.listedAddresses()
	for _, c := range s.configs {
		if len(c.nodes) > 0 {
			continue
		}
		if address := c.ownAddress(slices.Concat(endpoints, nodes)); address != "" {
			c.nodes = []node{{address: address}}
		}
	}
	// Beside the nodes' own configs, a role's is what those were made from.
	s.dropUnused(func(c *config) bool {
		return slices.ContainsFunc(s.configs, func(other *config) bool {
			return other.Role() == c.Role() && (!other.forRole() || len(other.nodes) > 0)
		})
	})
	s.share(clusters.ControlPlane, endpoints)
	// Without endpoints nothing says which of the nodes are control planes.
	if len(endpoints) > 0 && len(s.unplaced(clusters.ControlPlane)) == 0 {
		s.share(clusters.Worker, slices.DeleteFunc(nodes, func(a string) bool { return hasHost(endpoints, a) }))
	}
	for _, c := range s.configs {
		if len(c.nodes) == 0 && strings.Contains(c.Hostname(), ".") {
			c.nodes = []node{{address: strings.ToLower(c.Hostname())}}
			s.draft.Note("where nothing tells a node's IP address, its address is its hostname; " +
				"check that DNS knows it")
		}
	}
	// talosctl writes a worker's config for a cluster that has none, too.
	if len(s.unplaced(clusters.ControlPlane)) == 0 {
		s.dropUnused(func(*config) bool { return true })
	}
	s.standIn()
	return nil
}

// dropCopies leaves out a second file with one node's config, such as the plain one beside the encrypted.
func (s *source) dropCopies() {
	first := map[[3]string]*config{}
	s.configs = slices.DeleteFunc(s.configs, func(c *config) bool {
		key := [3]string{path.Dir(c.file), c.stem(), c.readAt}
		original := first[key]
		if original == nil || len(original.Config.Differences(c.Config)) > 0 {
			first[key] = c
			return false
		}
		original.Encrypted = append(original.Encrypted, c.Encrypted...)
		s.draft.Note("%s is a copy of %s, and was skipped", c.file, original.file)
		return true
	})
}

// dropUnused leaves out those of the roles' configs that no node is known to have, and that are spare.
func (s *source) dropUnused(spare func(*config) bool) {
	s.configs = slices.DeleteFunc(slices.Clone(s.configs), func(c *config) bool {
		unused := len(c.nodes) == 0 && c.forRole() && spare(c)
		if unused {
			s.draft.Note("%[1]s was left out, since no node is known to have it as it is; "+
				"if some do, import again with --node %[1]s=ADDRESS,…", c.file)
		}
		return unused
	})
}

// assign reads one --node.
func (s *source) assign(flag string) error {
	file, list, _ := strings.Cut(flag, "=")
	named := slices.DeleteFunc(slices.Clone(s.configs), func(c *config) bool {
		return !s.isFile(file, c.file) && file != c.stem() && file != c.Hostname() && file != c.readAt
	})
	switch {
	case file == "" || list == "":
		return fmt.Errorf("write it as FILE=ADDRESS, such as %s=192.0.2.11", s.configs[0].file)
	case len(named) == 0:
		return fmt.Errorf("%s has no machine config of that name", s.options.Dir)
	case len(named) > 1:
		return fmt.Errorf("%d configs go by that name; use the file's path, or the node's hostname", len(named))
	}
	c := named[0]
	for item := range strings.SplitSeq(list, ",") {
		at := strings.LastIndex(item, "@")
		n := node{name: strings.TrimSpace(item[:max(at, 0)]), address: strings.TrimSpace(item[at+1:])}
		switch {
		case n.address == "":
			return errors.New("an address is missing")
		case s.isVIP(n.address):
			return fmt.Errorf("%s is the VIP, which moves; give the node's own address", n.address)
		}
		c.nodes = append(c.nodes, n)
	}
	if len(c.nodes) > 1 && !c.impersonal() {
		return fmt.Errorf("%s has a hostname or an address, so only one node can have it", c.file)
	}
	return nil
}

func (s *source) isVIP(address string) bool {
	return slices.ContainsFunc(s.configs, func(c *config) bool {
		return c.Role() == clusters.ControlPlane && c.IsVIP(address)
	})
}

// listedAddresses returns those of the cluster's talosconfigs that may be a node's own.
func (s *source) listedAddresses() (endpoints, nodes []string) {
	main := s.configs[0].Config.OldForm().Main()
	endpoint := yamlnode.Text(main, "cluster", "controlPlane", "endpoint")
	add := func(to, addresses []string) []string {
		for _, address := range addresses {
			address = strings.TrimSuffix(strings.TrimPrefix(address, "https://"), ":50000")
			_, err := netip.ParseAddr(hostOf(address))
			balanced := err != nil && strings.Contains(endpoint, "//"+hostOf(address))
			// Older releases of talosctl fill in the loopback address.
			if address != "127.0.0.1" && !balanced && !s.isVIP(address) && !hasHost(to, address) {
				to = append(to, address)
			}
		}
		return to
	}
	for _, t := range s.talosconfigs {
		if t.ca == yamlnode.Text(main, "machine", "ca", "crt") {
			endpoints, nodes = add(endpoints, t.endpoints), add(nodes, t.nodes)
		}
	}
	return endpoints, nodes
}

func hostOf(address string) string { return clusters.Node{Address: address}.Host() }

func hasHost(addresses []string, address string) bool {
	return slices.ContainsFunc(addresses, func(a string) bool { return strings.EqualFold(hostOf(a), hostOf(address)) })
}

// ownAddress returns the address that the config or its file's name tells, or "". listed are a talosconfig's.
func (c *config) ownAddress(listed []string) string {
	if c.readAt != "" && !c.IsVIP(c.readAt) {
		return c.readAt
	}
	inName := cmp.Or(ipv4.FindString(c.stem()), c.stem())
	if _, err := netip.ParseAddr(inName); err != nil {
		inName = ""
	}
	own := []string{c.Hostname(), inName}
	for _, address := range staticAddresses(c.Config) {
		own = append(own, address.String())
		if address.String() == inName {
			return inName
		}
	}
	if i := slices.IndexFunc(listed, func(a string) bool { return hasHost(own, a) }); i >= 0 {
		return listed[i]
	}
	return cmp.Or(mainAddress(c.Config), inName)
}

func (s *source) unplaced(role clusters.Role) []*config {
	return slices.DeleteFunc(slices.Clone(s.configs), func(c *config) bool {
		return c.Role() != role || len(c.nodes) > 0
	})
}

// share gives the listed addresses that no node has yet to the role's last config, if there is no other way to match.
func (s *source) share(role clusters.Role, listed []string) {
	var taken []string
	for _, c := range s.configs {
		for _, n := range c.nodes {
			taken = append(taken, n.address)
		}
	}
	free := slices.DeleteFunc(slices.Clone(listed), func(a string) bool { return hasHost(taken, a) })
	last := s.unplaced(role)
	if len(last) != 1 || len(free) == 0 || len(free) > 1 && !last[0].forRole() {
		return
	}
	for _, address := range free {
		last[0].nodes = append(last[0].nodes, node{address: address})
	}
	s.draft.Note("%s is taken to be the config of %s, from the talosconfig; if that is wrong, import again with --node",
		last[0].file, strings.Join(free, ", "))
}

// standIn gives an address to each config that still has no node. Nothing answers there (RFC 6666), and unlike a name,
// an IP address does not reach the node's certificate or depend on a resolver's search list.
func (s *source) standIn() {
	var files, flags []string
	address := netip.MustParseAddr("100::")
	for _, c := range slices.Concat(s.unplaced(clusters.ControlPlane), s.unplaced(clusters.Worker)) {
		address = address.Next()
		c.nodes, c.AddressNote = []node{{address: address.String()}}, "# a stand-in: put the node's address here"
		flag := "--node " + c.file + "=ADDRESS"
		if c.forRole() {
			flag += ",ADDRESS"
		}
		files, flags = append(files, c.file), append(flags, flag)
	}
	if files != nil {
		s.draft.Note("nothing tells the addresses of the nodes that have %s, so each file became one node with a "+
			"stand-in, such as 100::1, at which nothing answers\n"+
			"  hint: before the first plan, give nodes in %s one entry for each real node, with its address\n"+
			"  hint: or remove the cluster's folder, and import again with %s",
			strings.Join(files, ", "), importer.SpecFile, strings.Join(flags, " "))
	}
}

// nameOf names a config's node by its hostname or, where it has none, after its file.
func (s *source) nameOf(c *config, i int) string {
	if c.Hostname() != "" {
		return strings.ToLower(c.Hostname())
	}
	name := c.stem()
	switch {
	case slices.ContainsFunc(s.configs, func(other *config) bool { return other != c && other.file == c.file }):
		name = c.nodes[i].address
	case slices.ContainsFunc(s.configs, func(other *config) bool { return other != c && other.stem() == name }):
		name = path.Dir(c.file) + "-" + name
	}
	if _, err := netip.ParseAddr(hostOf(name)); err == nil {
		name = string(c.Role()) + "-" + name
	}
	if ipv4.MatchString(name) {
		name = importer.Slug(name)
	}
	if len(c.nodes) > 1 {
		name = fmt.Sprint(name, "-", i+1)
	}
	return strings.Trim(notInName.ReplaceAllString(strings.ToLower(name), "-"), "-.")
}
