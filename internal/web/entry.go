package web

import (
	"context"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/capsulelog/capsulelog/internal/inert"
	"github.com/capsulelog/capsulelog/internal/search"
	"github.com/capsulelog/capsulelog/internal/view"
	"github.com/capsulelog/capsulelog/log"
	"github.com/capsulelog/capsulelog/receipts"
	"github.com/capsulelog/capsulelog/register"
	"github.com/capsulelog/capsulelog/verify"
	"github.com/capsulelog/capsulelog/verify/finding"
	"github.com/capsulelog/capsulelog/verify/keys"
	"github.com/capsulelog/capsulelog/verify/statement"
	"github.com/capsulelog/capsulelog/wire"
)

const (
	maxRelatives    = "10"
	maxPayloadShown = 32 << 10
)

type entryPage struct {
	*view.Entry
	Hit     wire.Hit
	File    evidence
	Others  []evidence // what else the command reads
	Command string
	// NamesMemory is set when PB-3 would need a memory chain, which no log holds.
	NamesMemory bool
	Payload     string // already inert
}

// evidence is an entry as a file for logctl verify.
type evidence struct{ Name, Page, Flag, About string }

func entryLink(id log.Hash) string { return "/ui/entries/" + id.String() }

func fileName(kind string, position uint64) string {
	return fmt.Sprintf("%s-%d.cose", strings.ReplaceAll(kind, "_", "-"), position)
}

// requested returns the entry that the path names, if the reader may read it.
func (v *visit) requested() (wire.Hit, error) {
	id, ok := keys.ParseHex64(v.r.PathValue("id"))
	if !ok {
		return wire.Hit{}, log.ErrNotFound
	}
	record, err := v.Find(v.r.Context(), id)
	if err != nil {
		return wire.Hit{}, err
	}
	return v.Hit(v.r.Context(), record)
}

func (v *visit) download() error {
	hit, err := v.requested()
	if err != nil {
		return err
	}
	v.w.Header().Set("Content-Type", wire.TypeCOSE)
	v.w.Header().Set("Content-Disposition", fmt.Sprintf("attachment; filename=%q", fileName(hit.Kind, hit.Index)))
	_, _ = v.w.Write(hit.Statement) // a client that has gone needs no answer
	return nil
}

func (v *visit) entry() error {
	ctx := v.r.Context()
	hit, err := v.requested()
	if err != nil {
		return err
	}
	verifier, others, err := v.verifierFor(ctx, hit)
	if err != nil {
		return err
	}
	report := verifier.Statement(ctx, hit.Statement)
	// A verifier notes that it cannot look a parent up. The log did, on admission.
	report.Findings = slices.DeleteFunc(report.Findings, func(f finding.Finding) bool { return f.Code == "chain_check_store_level" })
	body := entryPage{
		Entry: view.EntryOf(fmt.Sprintf("entry %d", hit.Index), report), Hit: hit, Others: others, Payload: payloadOf(report),
		File: evidence{Name: fileName(hit.Kind, hit.Index), Page: entryLink(hit.EntryID)},
	}
	command := []string{"logctl verify --log-key log.vkey"}
	for _, other := range others {
		command = append(command, other.Flag+" "+other.Name)
	}
	if hit.Kind == verify.KindCapsule {
		command, body.NamesMemory = append(command, "--require anchored"), hit.MemoryRoot != keys.Digest{}
		if body.Chain, err = v.chainOf(ctx, hit); err != nil {
			return err
		}
	}
	body.Command = strings.Join(append(command, body.File.Name), " ")
	return render(v, http.StatusOK, "entry-page.html", body.Title, body)
}

// verifierFor returns a verifier that trusts the policy that admitted an entry
// and has whatever evidence the reader may read, and that evidence as files.
func (v *visit) verifierFor(ctx context.Context, hit wire.Hit) (*verify.Verifier, []evidence, error) {
	admitting, err := v.registrar.PolicyAt(ctx, v.Snapshot, hit.Index)
	if err != nil {
		return nil, nil, err
	}
	verifier := &verify.Verifier{LogKeys: []*receipts.LogKey{v.registrar.Log.Key()}}
	files := []evidence{{fileName(verify.KindPolicy, admitting.Position), entryLink(admitting.ID), "--trust", "the policy that admitted it"}}
	if hit.Kind == verify.KindCapsule && hit.AuthzRef != "" {
		found, err := v.lookUp(ctx, url.Values{"authz_ref": {hit.AuthzRef}, "kind": {verify.KindDelegation}, "limit": {"1"}})
		if err != nil {
			return nil, nil, err
		}
		for _, chain := range found.Entries {
			s, err := statement.Parse(chain.Statement)
			if err != nil {
				return nil, nil, err
			} else if content := verify.ReadContent(s); content.Chain != nil {
				verifier.Chains = append(verifier.Chains, content.Chain)
				files = append(files, evidence{fileName(chain.Kind, chain.Index), entryLink(chain.EntryID), "--chain", "the delegation that it names"})
			}
		}
	}
	if hit.Kind == verify.KindCapsule && hit.MemoryRoot != (keys.Digest{}) {
		found, err := v.lookUp(ctx, url.Values{"memory_root": {hit.MemoryRoot.String()}, "kind": {verify.KindMemoryRoot}, "limit": {"1"}})
		if err != nil {
			return nil, nil, err
		}
		for _, root := range found.Entries {
			// The root may have come under another policy than the capsule.
			var rootPolicy *register.InForce
			if rootPolicy, err = v.registrar.PolicyAt(ctx, v.Snapshot, root.Index); err != nil {
				return nil, nil, err
			}
			verifier.Trust.SetPolicy(rootPolicy.Policy)
			verifier.AddMemoryReceipt(ctx, root.Statement)
			files = append(files, evidence{fileName(root.Kind, root.Index), entryLink(root.EntryID), "--memory-receipt", "the memory root that it names"})
		}
	}
	verifier.Trust.SetPolicy(admitting.Policy)
	return verifier, files, nil
}

func (v *visit) lookUp(ctx context.Context, filters url.Values) (wire.Page, error) {
	query, err := search.Parse(filters)
	if err != nil {
		return wire.Page{}, err
	}
	return v.Page(ctx, query)
}

// chainOf returns a capsule's nearest ancestors, itself and its first
// children, or nil if it stands alone.
func (v *visit) chainOf(ctx context.Context, self wire.Hit) (chain []view.Relative, err error) {
	relatives := func(role, relation, more string) (wire.Page, error) {
		page, err := v.lookUp(ctx, url.Values{relation: {self.ID}, "limit": {maxRelatives}})
		for _, hit := range page.Entries {
			chain = append(chain, view.RelativeOf(role, entryLink(hit.EntryID), hit.Fields))
		}
		if page.Next != "" {
			chain = append(chain, view.Relative{Role: role, Title: more, Link: "/ui/search?" + relation + "=" + self.ID})
		}
		return page, err
	}
	above, err := relatives(view.Ancestor, "ancestors_of", "All ancestors")
	if err != nil {
		return nil, err
	}
	top := self
	if n := len(above.Entries); n > 0 {
		top = above.Entries[n-1]
	}
	if top.Parent != "" && above.Next == "" {
		chain = append(chain, view.Relative{Role: view.Ancestor, Title: "A parent that you may not read"})
	}
	slices.Reverse(chain)
	chain = append(chain, view.RelativeOf(view.Self, "", self.Fields))
	if _, err := relatives(view.Child, "children_of", "All children"); err != nil || len(chain) == 1 {
		return nil, err
	}
	return chain, nil
}

// payloadOf returns the statement's JSON, or "" if it has none or too much.
func payloadOf(r *verify.Report) string {
	if r.Statement == nil || verify.KindOf(r.ContentType) == verify.KindOther {
		return ""
	}
	payload := jsontext.Value(slices.Clone(r.Statement.Body()))
	if len(payload) > maxPayloadShown || payload.Indent(jsontext.WithIndent("  ")) != nil {
		return ""
	}
	return inert.Lines(view.Clip(string(payload), 2*maxPayloadShown))
}
