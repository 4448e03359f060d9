package web

import (
	"context"
	"fmt"
	"net/url"
	"slices"

	"github.com/capsulelog/capsulelog/internal/search"
	"github.com/capsulelog/capsulelog/internal/view"
	"github.com/capsulelog/capsulelog/log"
	"github.com/capsulelog/capsulelog/log/index"
	"github.com/capsulelog/capsulelog/receipts"
	"github.com/capsulelog/capsulelog/register"
	"github.com/capsulelog/capsulelog/verify"
	"github.com/capsulelog/capsulelog/verify/delegation"
	"github.com/capsulelog/capsulelog/verify/finding"
	"github.com/capsulelog/capsulelog/verify/keys"
	"github.com/capsulelog/capsulelog/verify/policy"
	"github.com/capsulelog/capsulelog/verify/statement"
	"github.com/capsulelog/capsulelog/wire"
)

// maxRelated bounds each kind of entry that a page verifies beside its own.
const maxRelated = "100"

// maxRelatedBytes bounds the earlier capsules of an action, and the chains that they name.
const maxRelatedBytes = 4 << 20

// evidence is an entry as a file for logctl verify. One with no Flag is an input.
type evidence struct{ Name, Page, Flag, About string }

// dossier is what bears on one entry, of all that the reader may read. The
// verifier has just what the files hold, so logctl gives the page's answers.
type dossier struct {
	*visit
	verifier *verify.Verifier
	files    []evidence
	signers  []view.Signer

	chainBytes int
}

func (v *visit) gather(ctx context.Context, hit wire.Hit) (*dossier, error) {
	d := &dossier{visit: v, verifier: &verify.Verifier{LogKeys: []*receipts.LogKey{v.registrar.Log.Key()}}}
	if err := d.addClockStatements(ctx); err != nil {
		return nil, err
	}
	if err := d.trustPolicyOf(ctx, hit, "the policy that admitted it"); err != nil || hit.Kind != verify.KindCapsule {
		return d, err
	}
	chain, err := d.addChain(ctx, hit, "the delegation that it names")
	if err != nil {
		return nil, err
	}
	if err := d.addMemoryRoot(ctx, hit); err != nil {
		return nil, err
	}
	return d, d.addOtherCapsules(ctx, hit, chain)
}

func (d *dossier) addFile(kind string, position uint64, id log.Hash, flag, about string) {
	file := evidence{fileName(kind, position), entryLink(id), flag, about}
	if !slices.ContainsFunc(d.files, func(other evidence) bool { return other.Name == file.Name }) {
		d.files = append(d.files, file)
	}
}

// addClockStatements adds all of them, since they are few and any may date a related entry.
func (d *dossier) addClockStatements(ctx context.Context) error {
	disputes, err := register.Disputes(ctx, d.Snapshot.Index())
	if err != nil {
		return err
	}
	for _, dispute := range disputes {
		said, _, err := search.Statement(ctx, d.Snapshot, dispute.Index)
		if err != nil {
			return err
		}
		if err := d.verifier.AddLogStatement(ctx, said.Encode()); err != nil {
			return err
		}
		d.addFile(verify.KindLog, dispute.Index, said.ID(), "--trust", "a correction of the log's clock")
	}
	return nil
}

// trustPolicyOf trusts the policy that admitted an entry. If keys were revoked
// since, it adds the newest policy, and the next one to show when the first ended.
func (d *dossier) trustPolicyOf(ctx context.Context, hit wire.Hit, about string) error {
	history := d.Snapshot.Index()
	record, err := register.AdmittingPolicy(ctx, history, hit.Index)
	if err != nil {
		return err
	}
	admitting, err := d.registrar.PolicyIn(ctx, record)
	if err != nil {
		return err
	}
	known := func(position uint64, id log.Hash, p *policy.Policy) verify.LoggedPolicy {
		return verify.LoggedPolicy{Index: position, ID: id, Previous: p.Previous, Load: func() (*policy.Policy, error) { return p, nil }}
	}
	trusted := []verify.LoggedPolicy{known(record.Position, log.EntryID(record), admitting)}
	d.addFile(verify.KindPolicy, record.Position, log.EntryID(record), "--trust", about)
	if !slices.Equal(admitting.Revoked, d.policy.Revoked) {
		next, err := history.First(ctx, index.Query{All: [][]index.Key{{register.PolicyKey}}, From: record.Position + 1})
		if err != nil {
			return err
		}
		d.addFile(verify.KindPolicy, d.policy.Position, d.policy.ID, "--trust", "the policy in force, which revokes other keys")
		trusted = append(trusted, known(d.policy.Position, d.policy.ID, d.policy.Policy))
		if next != nil {
			d.addFile(verify.KindPolicy, next.Position, log.EntryID(next), "--trust", "the next policy, which shows how long the earlier one was in force")
			load := func() (*policy.Policy, error) { return d.registrar.PolicyIn(ctx, next) }
			trusted = append(trusted, verify.LoggedPolicy{Index: next.Position, ID: log.EntryID(next), Previous: log.EntryID(record), Load: load})
		}
	}
	return d.verifier.Trust.AddLoggedPolicies(admitting.Origin, trusted...)
}

// addChain returns the delegation that a capsule names, or nil.
func (d *dossier) addChain(ctx context.Context, hit wire.Hit, about string) (*delegation.Chain, error) {
	if i := slices.IndexFunc(d.verifier.Chains, func(c *delegation.Chain) bool { return c.Ref() == hit.AuthzRef }); i >= 0 {
		return d.verifier.Chains[i], nil
	}
	if hit.AuthzRef == "" {
		return nil, nil
	}
	found, err := d.lookUp(ctx, url.Values{"authz_ref": {hit.AuthzRef}, "kind": {verify.KindDelegation}, "limit": {"1"}})
	if err != nil || len(found.Entries) == 0 {
		return nil, err
	}
	logged := found.Entries[0]
	s, err := statement.Parse(logged.Statement)
	if err != nil {
		return nil, err
	}
	chain, err := delegation.Parse(s.Payload)
	if err != nil {
		return nil, err
	}
	d.verifier.Chains = append(d.verifier.Chains, chain)
	d.chainBytes += len(s.Payload)
	d.addFile(logged.Kind, logged.Index, logged.EntryID, "--chain", about)
	return chain, nil
}

// addMemoryRoot adds the statements that cover a capsule's root, until one
// anchors it. Any tenant can log that root in an opaque domain of its own.
func (d *dossier) addMemoryRoot(ctx context.Context, hit wire.Hit) error {
	if hit.MemoryRoot == (keys.Digest{}) {
		return nil
	}
	found, err := d.lookUp(ctx, url.Values{"memory_root": {hit.MemoryRoot.String()}, "kind": {verify.KindMemoryRoot}, "limit": {maxRelated}})
	if err != nil {
		return err
	}
	for _, root := range found.Entries {
		// A stranger's root is no evidence, for the capsule or against it.
		trial := &dossier{visit: d.visit, verifier: &verify.Verifier{LogKeys: d.verifier.LogKeys}}
		if err := trial.useMemoryRoot(ctx, root); err != nil {
			return err
		}
		if trial.verifier.Statement(ctx, hit.Statement).Checks[finding.MemoryReceipt] != verify.Failed {
			return d.useMemoryRoot(ctx, root)
		}
	}
	return nil
}

func (d *dossier) useMemoryRoot(ctx context.Context, root wire.Hit) error {
	if err := d.trustPolicyOf(ctx, root, "the policy that admitted its memory root"); err != nil {
		return err
	}
	d.verifier.AddMemoryReceipt(ctx, root.Statement)
	d.addFile(root.Kind, root.Index, root.EntryID, "--memory-receipt", "the memory root that it names")
	return nil
}

// addOtherCapsules shows the verifier who else signed a capsule and, if its
// authority is for one dispatch, the earlier capsules of the same action.
func (d *dossier) addOtherCapsules(ctx context.Context, self wire.Hit, chain *delegation.Chain) error {
	seen := new(verify.Seen)
	statements, err := d.statementsOf(ctx, self)
	if err != nil {
		return err
	}
	related := slices.Clone(statements)
	if chain != nil && chain.ActionHop() >= 0 {
		var earlier []wire.Hit
		if earlier, seen.Partial, err = d.earlierInAction(ctx, statements[len(statements)-1]); err != nil {
			return err
		}
		related = append(related, earlier...)
	}
	if len(related) == 1 && !seen.Partial {
		return nil
	}
	for _, hit := range related {
		if hit.Index == self.Index {
			continue
		}
		about := "an earlier capsule of the same action"
		if hit.ID == self.ID {
			about = "the same capsule from another signer"
		}
		d.addFile(hit.Kind, hit.Index, hit.EntryID, "", about)
		if err := d.trustPolicyOf(ctx, hit, fmt.Sprintf("the policy that admitted entry %d", hit.Index)); err != nil {
			return err
		}
		if d.chainBytes > maxRelatedBytes {
			seen.Partial = true
			continue
		}
		// Two chains can share the hop that names the action.
		if _, err := d.addChain(ctx, hit, fmt.Sprintf("the delegation that entry %d names", hit.Index)); err != nil {
			return err
		}
	}
	for i, hit := range related {
		report := d.verifier.Statement(ctx, hit.Statement)
		seen.Add(report)
		if i < len(statements) && len(statements) > 1 {
			signer := view.SignerOf(fmt.Sprintf("entry %d", hit.Index), entryLink(hit.EntryID), report)
			d.signers = append(d.signers, signer)
		}
	}
	d.verifier.Seen = seen
	return nil
}

// statementsOf returns the statements of a capsule, oldest first.
func (d *dossier) statementsOf(ctx context.Context, hit wire.Hit) ([]wire.Hit, error) {
	if hit.OtherSigners == 0 {
		return []wire.Hit{hit}, nil
	}
	found, err := d.lookUp(ctx, url.Values{"signers_of": {hit.ID}, "limit": {maxRelated}})
	return found.Entries, err
}

// earlierInAction returns the statements of the capsules that share an action id
// with one and came before its last statement, and whether there are more. Any
// of its statements may be the holder's, which gives it its place.
func (d *dossier) earlierInAction(ctx context.Context, self wire.Hit) (earlier []wire.Hit, partial bool, err error) {
	found, err := d.lookUp(ctx, url.Values{"action_id": {self.ActionID}, "kind": {verify.KindCapsule}, "limit": {maxRelated}})
	if err != nil {
		return nil, false, err
	}
	size := 0
	for _, hit := range found.Entries {
		if hit.Index >= self.Index {
			return earlier, false, nil
		}
		// Only these can have used the authority, or link a confirmation to its use.
		if hit.ID == self.ID || hit.AuthzRef == "" && hit.Parent == "" {
			continue
		}
		statements, err := d.statementsOf(ctx, hit)
		if err != nil {
			return nil, false, err
		}
		earlier = append(earlier, statements...)
		for _, other := range statements {
			size += len(other.Statement)
		}
		if len(earlier) > 2*len(found.Entries)+wire.MaxSigners || size > maxRelatedBytes {
			break
		}
	}
	return earlier, found.Next != "" || len(earlier) > 2*len(found.Entries)+wire.MaxSigners, nil
}
