package yamlnode

import (
	"crypto/sha256"
	"encoding/binary"
)

// Fingerprint tells apart all YAML that a decoder might read differently.
type Fingerprint [sha256.Size]byte

// FingerprintOf ignores comments and positions.
func FingerprintOf(nodes ...*Node) Fingerprint {
	text := make([]byte, 0, 1024)
	for _, node := range nodes {
		Each(node, func(n *Node) {
			for _, number := range []int{int(n.Kind), int(n.Style), len(n.Content), len(n.Tag), len(n.Value)} {
				text = binary.AppendUvarint(text, uint64(number))
			}
			text = append(append(text, n.Tag...), n.Value...)
		})
	}
	return sha256.Sum256(text)
}
