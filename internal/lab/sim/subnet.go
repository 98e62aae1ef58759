package sim

import (
	"fmt"
	"math/rand/v2"
	"net"
)

// Subnet is a /24 of loopback addresses that no other lab uses, so that every machine of
// every lab can listen on the usual ports.
type Subnet struct {
	prefix string
	claim  net.Listener
}

// SubnetSize is the highest host number of a Subnet.
const SubnetSize = 254

// NewSubnet claims a random subnet, until Close.
func NewSubnet() (subnet *Subnet, err error) {
	for range 20 {
		subnet = &Subnet{prefix: fmt.Sprintf("127.%d.%d.", 1+rand.IntN(250), rand.IntN(256))}
		if subnet.claim, err = net.Listen("tcp", subnet.Address(1)+":2378"); err == nil {
			return subnet, nil
		}
	}
	return nil, fmt.Errorf("the lab needs all of 127.0.0.0/8 on loopback, as Linux has it: %w", err)
}

// Address returns the address with this host number. Number 1 belongs to StartKubernetes.
func (s *Subnet) Address(host int) string {
	return fmt.Sprint(s.prefix, host)
}

// Close gives the subnet back.
func (s *Subnet) Close() {
	_ = s.claim.Close()
}
