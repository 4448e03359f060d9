package web

import (
	"context"
	"encoding/json/jsontext"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/capsulelog/capsulelog/internal/inert"
	"github.com/capsulelog/capsulelog/internal/search"
	"github.com/capsulelog/capsulelog/internal/view"
	"github.com/capsulelog/capsulelog/log"
	"github.com/capsulelog/capsulelog/verify"
	"github.com/capsulelog/capsulelog/verify/finding"
	"github.com/capsulelog/capsulelog/verify/keys"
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
	found, err := v.gather(ctx, hit)
	if err != nil {
		return err
	}
	report := found.verifier.Statement(ctx, hit.Statement)
	// A verifier notes that it cannot look a parent up. The log did, on admission.
	report.Findings = slices.DeleteFunc(report.Findings, func(f finding.Finding) bool { return f.Code == "chain_check_store_level" })
	body := entryPage{
		Entry: view.EntryOf(fmt.Sprintf("entry %d", hit.Index), report), Hit: hit, Others: found.files, Payload: payloadOf(report),
		File: evidence{Name: fileName(hit.Kind, hit.Index), Page: entryLink(hit.EntryID)},
	}
	body.Signers = found.signers
	command, inputs := []string{"logctl verify --log-key log.vkey"}, []string{body.File.Name}
	for _, other := range found.files {
		if other.Flag == "" {
			inputs = append(inputs, other.Name)
		} else {
			command = append(command, other.Flag+" "+other.Name)
		}
	}
	if hit.Kind == verify.KindCapsule {
		command, body.NamesMemory = append(command, "--require anchored"), hit.MemoryRoot != keys.Digest{}
		if body.Chain, err = v.chainOf(ctx, hit); err != nil {
			return err
		}
	}
	body.Command = strings.Join(append(command, inputs...), " ")
	return render(v, http.StatusOK, "entry-page.html", body.Title, body)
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
			chain = append(chain, view.RelativeOf(role, entryLink(hit.EntryID), hit.Fields, hit.Times))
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
	chain = append(chain, view.RelativeOf(view.Self, "", self.Fields, self.Times))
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
