package newkinds

import (
	"fmt"
	"net/netip"

	"go.yaml.in/yaml/v4"
)

// IP is an address. It is text, since machinery cannot merge a netip.Addr.
type IP string

// UnmarshalText refuses anything but an address.
func (ip *IP) UnmarshalText(text []byte) error {
	address, err := netip.ParseAddr(string(text))
	*ip = IP(address.String())
	return err
}

// CIDR is a network with its prefix length.
type CIDR string

// UnmarshalText refuses anything but a network.
func (c *CIDR) UnmarshalText(text []byte) error {
	prefix, err := netip.ParsePrefix(string(text))
	*c = CIDR(prefix.String())
	return err
}

// FileMode is a file's permissions.
type FileMode uint32

// MarshalYAML writes the mode in octal, as Talos does.
func (m FileMode) MarshalYAML() (any, error) {
	return &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!int", Value: fmt.Sprintf("0o%o", uint32(m))}, nil
}
