package capsule

import "encoding/hex"

// InlineEnvelope returns what the capsule holds as its own signature, unverified, or nil.
func (c *Capsule) InlineEnvelope() []byte {
	envelope, err := hex.DecodeString(c.local.signature)
	if !c.local.present || err != nil {
		return nil
	}
	return envelope
}
