package memory

import "fmt"

// Extend replays one more line, for a reader that keeps up with a growing
// chain. After an error the chain is as it was.
func (c *Chain) Extend(line []byte) error {
	entry, digest, err := parseEntry(line)
	if err == nil {
		err = c.apply(&entry, digest)
	}
	if err != nil {
		return fmt.Errorf("%w: %w", ErrInvalid, err)
	}
	return nil
}
