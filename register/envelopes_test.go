package register_test

import (
	"bytes"
	"crypto/ed25519"
	"encoding/hex"
	"path/filepath"
	"slices"
	"testing"

	"github.com/capsulelog/capsulelog/audit"
	"github.com/capsulelog/capsulelog/client"
	"github.com/capsulelog/capsulelog/internal/fixture"
	"github.com/capsulelog/capsulelog/internal/testlog"
	"github.com/capsulelog/capsulelog/log"
	"github.com/capsulelog/capsulelog/verify/keys"
	"github.com/capsulelog/capsulelog/verify/policy"
	"github.com/capsulelog/capsulelog/verify/statement"
)

func TestARelayCannotKeepAProducersEnvelopeOut(t *testing.T) {
	fixture.EachDatabase(t, func(t *testing.T, database string) {
		l := testlog.Start(t, database)
		agent, stranger, randomised := l.Issuer("acme"), fixture.Key(), &client.Issuer{Signer: fixture.Must(keys.Generate(keys.ES256))}
		l.Edit(func(d *policy.Document) {
			d.AddIssuer(policy.Issuer{Key: randomised.Signer.Public, Patterns: []string{"*"}, Operators: []string{"acme"}})
		})
		beside := func(s *statement.Statement, signers ...*keys.Signer) {
			for _, signer := range signers {
				s.Envelopes = append(s.Envelopes, fixture.Envelope(signer, hex.EncodeToString(s.Payload)))
			}
		}
		inline := func(s *statement.Statement, signer *keys.Signer) {
			members := `{"signature":"` + hex.EncodeToString(fixture.Envelope(signer, hex.EncodeToString(s.Payload))) +
				`","key_id":"` + hex.EncodeToString(signer.Public.Key.(ed25519.PublicKey)) + `",`
			s.Capsule = append([]byte(members), s.Capsule[1:]...)
		}
		for name, test := range map[string]struct {
			issuer    *client.Issuer
			relay     func(*statement.Statement)
			producers int
		}{
			"stripped":           {agent, func(*statement.Statement) {}, 1},
			"another inside":     {agent, func(s *statement.Statement) { inline(s, stranger) }, 2},
			"another beside":     {agent, func(s *statement.Statement) { beside(s, stranger) }, 2},
			"signed differently": {randomised, func(s *statement.Statement) { beside(s, stranger) }, 2},
			"filled up": {agent, func(s *statement.Statement) {
				for range 16 {
					beside(s, fixture.Key())
				}
			}, 1},
			"padded": {agent, func(s *statement.Statement) {
				s.Capsule = append(s.Capsule, bytes.Repeat([]byte(" "), statement.MaxSize-len(s.Encode())-8)...)
			}, 1},
		} {
			relayed, own, broken := testlog.Sign(test.issuer, fixture.Capsule(name)), testlog.Sign(test.issuer, fixture.Capsule(name)), testlog.Sign(test.issuer, fixture.Capsule(name))
			test.relay(relayed)
			inline(own, agent.Signer)
			broken.Envelopes = [][]byte{fixture.Envelope(stranger, fixture.Digest("another capsule"))}
			first := l.Register(t.Context(), relayed.Encode())[0]
			fixture.Check(t, first.Err)
			// Nothing that comes later takes the envelope away again.
			l.Register(t.Context(), own.Encode())
			l.Register(t.Context(), broken.Encode(), own.Encode())
			again := l.Register(t.Context(), relayed.Encode())[0]

			r := fixture.Must(l.Client(l.Admin).Statement(t.Context(), relayed.ID()))
			isAgent := func(key *keys.Public) bool { return key.Thumbprint == agent.Signer.Public.Thumbprint }
			if got := r.Content.Producers; len(got) != test.producers || !slices.ContainsFunc(got, isAgent) || !bytes.Equal(again.Receipt, first.Receipt) {
				t.Errorf("%s: the log has %d envelopes, or not the producer's, or another receipt", name, len(got))
			}
		}
		fixture.Must(log.Check(t.Context(), l.Folder.Source(), l.Key))
		fixture.Must((&audit.Auditor{Client: l.Client(l.Admin), StateFile: filepath.Join(t.TempDir(), "state"), Replay: true}).Audit(t.Context()))
	})
}
