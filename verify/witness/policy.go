// Package witness reads witness policies in the C2SP tlog-policy format, and
// judges a checkpoint's cosignatures by them. A policy looks like this:
//
//	log <verifier key> [<url>]
//	witness a <verifier key> [<url>]
//	witness b <verifier key> [<url>]
//	group both all a b
//	quorum both
//
// A key is listed once and a name joins one group, so the quorum is a tree
// whose leaves are different keys, and no cosignature can count twice.
package witness

import (
	"crypto/ed25519"
	"encoding/base64"
	"encoding/binary"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"golang.org/x/mod/sumdb/note"

	"github.com/capsulelog/capsulelog/receipts"
)

// Policy says whose cosignatures a checkpoint needs. Parse makes one.
// It is safe for concurrent use.
type Policy struct {
	logs      []*key
	witnesses []*key
	byID      map[keyID]*key // logs and witnesses
	quorum    *member
}

// member is a witness or a group.
type member struct {
	witness *key // nil for a group

	threshold int
	members   []*member
}

// moment is when a member had cosigned, in seconds since 1970. Two values sort
// after every real time, so that a group prefers dated cosignatures to undated
// ones, and those to none.
type moment uint64

const (
	undated moment = math.MaxUint64 - 1
	never   moment = math.MaxUint64

	// lastDate is the end of the year 9999. RFC 3339 can show nothing later.
	lastDate = 253402300799
)

// Satisfied reports whether the quorum cosigned a checkpoint and, if the policy
// lists logs, whether one of them signed it as its own. Under a policy that
// lists none, the caller must check the log's signature.
func (p *Policy) Satisfied(checkpoint []byte) bool {
	return p.quorum.cosignedAt(p.cosignatures(checkpoint)) != never
}

// QuorumTime returns the earliest time by which the quorum had cosigned a
// checkpoint, by the witnesses' own clocks. It returns false if the policy is
// not satisfied, or is satisfied only with cosignatures that state no time.
func (p *Policy) QuorumTime(checkpoint []byte) (time.Time, bool) {
	at := p.quorum.cosignedAt(p.cosignatures(checkpoint))
	if at == never || at == undated {
		return time.Time{}, false
	}
	return time.Unix(int64(at), 0).UTC(), true
}

// cosignedAt returns when a member had cosigned. A group that needs k members
// had done so once the k-th earliest of them had.
func (m *member) cosignedAt(cosigned map[*key]moment) moment {
	if m.witness != nil {
		if at, ok := cosigned[m.witness]; ok {
			return at
		}
		return never
	}
	moments := make([]moment, len(m.members))
	for i, child := range m.members {
		moments[i] = child.cosignedAt(cosigned)
	}
	slices.Sort(moments)
	return moments[m.threshold-1]
}

// cosignatures returns when each witness first cosigned a checkpoint. It
// returns nothing for a checkpoint that is malformed, is not from a listed log,
// or has a bad signature in the name of a listed key.
func (p *Policy) cosignatures(checkpoint []byte) map[*key]moment {
	parsed := parseNote(checkpoint)
	if parsed == nil {
		return nil
	}
	text, lines := []byte(parsed.Text), parsed.UnverifiedSigs
	origin, _, _ := strings.Cut(parsed.Text, "\n")

	fromListedLog := false
	cosigned := make(map[*key]moment)
	for _, line := range lines {
		signer := p.byID[keyID{line.Name, line.Hash}]
		if signer == nil {
			continue
		}
		signature := signatureBytes(line)
		if !signer.verifier.Verify(text, signature) {
			return nil
		}
		if slices.Contains(p.logs, signer) {
			fromListedLog = fromListedLog || line.Name == origin
			continue
		}
		at := timestamp(signature)
		if earlier, ok := cosigned[signer]; !ok || at < earlier {
			cosigned[signer] = at
		}
	}
	if p.ListsLogs() && !fromListedLog {
		return nil
	}
	// Without log lines, Parse could not tell that a witness has the log's key.
	for witness := range cosigned {
		if witness.signedAsLog(origin, text, lines) {
			delete(cosigned, witness)
		}
	}
	return cosigned
}

// signatureBytes returns what follows the key id in a line that note.Open has parsed.
func signatureBytes(line note.Signature) []byte {
	raw, _ := base64.StdEncoding.DecodeString(line.Base64)
	return raw[4:]
}

// timestamp reads the time that a verified cosignature begins with. C2SP
// tlog-cosignature allows none from 2^63 up, and gives zero the meaning "no time".
func timestamp(cosignature []byte) moment {
	seconds := binary.BigEndian.Uint64(cosignature)
	switch {
	case seconds > math.MaxInt64:
		return never
	case seconds == 0 || seconds > lastDate:
		return undated
	}
	return moment(seconds)
}

// signedAsLog reports whether a witness's key also made the log's own signature.
func (k *key) signedAsLog(origin string, text []byte, lines []note.Signature) bool {
	if len(k.public) != ed25519.PublicKeySize {
		return false
	}
	return slices.ContainsFunc(lines, func(line note.Signature) bool {
		return line.Name == origin && ed25519.Verify(k.public, text, signatureBytes(line))
	})
}

// ListsLogs reports whether the policy has any log line.
func (p *Policy) ListsLogs() bool { return len(p.logs) > 0 }

// CheckLog returns an error if the policy does not suit a log: it lists only
// other logs, or lists this log's key as a witness.
func (p *Policy) CheckLog(log *receipts.LogKey) error {
	public, _ := log.Public.Key.(ed25519.PublicKey)
	for _, witness := range p.witnesses {
		if slices.Equal(witness.public, public) {
			return fmt.Errorf("line %d: this is the log's own key, and a log cannot be its own witness", witness.line)
		}
	}
	listed := slices.ContainsFunc(p.logs, func(k *key) bool {
		return k.verifier.Name() == log.Origin && slices.Equal(k.public, public)
	})
	if p.ListsLogs() && !listed {
		return fmt.Errorf("no log line lists this log, %s", log)
	}
	return nil
}
