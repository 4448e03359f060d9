package view

import (
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"fmt"
	"html"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/transparency-dev/merkle/rfc6962"
	"github.com/transparency-dev/merkle/testonly"

	"github.com/capsulelog/capsulelog/client"
	"github.com/capsulelog/capsulelog/internal/fixture"
	"github.com/capsulelog/capsulelog/receipts"
	"github.com/capsulelog/capsulelog/verify"
)

func verified(t *testing.T, name string, data []byte) Named {
	return Named{name, new(verify.Verifier).Capsule(t.Context(), data)}
}

func reportOf(t *testing.T, unreadable int, reports ...Named) string {
	t.Helper()
	var page strings.Builder
	fixture.Check(t, WriteReport(&page, reports, nil, unreadable))
	return page.String()
}

func contains(t *testing.T, page string, texts ...string) {
	t.Helper()
	for _, text := range texts {
		if !strings.Contains(page, text) {
			t.Errorf("the page lacks %q", text)
		}
	}
}

func TestReportIsSelfContained(t *testing.T) {
	t.Parallel()
	page := reportOf(t, 0, verified(t, "a.json", fixture.Capsule("a").Sealed()))
	hash := sha256.Sum256([]byte(regexp.MustCompile(`(?s)<style>(.*)</style>`).FindStringSubmatch(page)[1]))
	contains(t, html.UnescapeString(page), "default-src 'none'; style-src 'sha256-"+base64.StdEncoding.EncodeToString(hash[:])+"'", "no receipt was checked", "no path to draw")
	if outside := regexp.MustCompile(`href="[^#]|src=|url\(|@import|<script|unsafe-`).FindString(page); outside != "" {
		t.Errorf("the report has %q", outside)
	}
}

func TestReportHeadline(t *testing.T) {
	t.Parallel()
	valid, broken := verified(t, "a", fixture.Capsule("a").Sealed()), verified(t, "b", []byte("["))
	malformed := Named{"c", new(verify.Verifier).Statement(t.Context(), []byte("junk"))}
	fork := Named{"d", &verify.Report{OK: true, Content: new(verify.Content), Derived: verify.Derived{Misbehaviour: verify.Fork}}}
	contains(t, reportOf(t, 0), `unknown">Nothing was checked`)
	contains(t, reportOf(t, 0, valid), `notice">No check failed`)
	contains(t, reportOf(t, 2, valid), `bad">The check is incomplete`, "2 of the inputs could not be checked")
	contains(t, reportOf(t, 0, valid, broken, malformed), `bad">2 of 3 failed`)
	contains(t, reportOf(t, 0, valid, fork), `bad">There is evidence against the log`)
}

func TestLargeReportPutsFailuresFirst(t *testing.T) {
	t.Parallel()
	valid := verified(t, "valid.json", fixture.Capsule("a").Sealed())
	reports := make([]Named, 50_000)
	for i := range reports {
		other := *valid.Report
		other.CapsuleID = new(fixture.Digest(strconv.Itoa(i)))
		reports[i] = Named{valid.Name, &other}
	}
	page := reportOf(t, 0, append(reports, verified(t, "last.json", fixture.Capsule("b").With("capsule_id", fixture.Digest("b")).JSON()))...)
	contains(t, page, "1 of 50,001 failed", "<dd>50,000</dd>", `href="#result-0"><bdi>last.json`, "capsule_id_mismatch", "The last 48,001 are counted above")
	if n := strings.Count(page, "<article"); n != maxInFull || len(page) > 2<<20 {
		t.Errorf("%d results in full, in %d bytes", n, len(page))
	}
}

func TestReportLinksAChain(t *testing.T) {
	t.Parallel()
	parent := fixture.Capsule("parent").After(fixture.Digest("absent"), "confirms")
	child := fixture.Capsule("child").After(parent.ID(), "confirms")
	page := reportOf(t, 0, verified(t, "p", parent.Sealed()), verified(t, "c", child.Sealed()))
	contains(t, page, `<a href="#result-1"><bdi>child`, `<a href="#result-0"><bdi>parent`, "not among the valid inputs")
}

func TestTextStaysInert(t *testing.T) {
	t.Parallel()
	const odd = "</style><i>\x1b[2J\u202e\u009b\x00\r"
	// A report also shows capsules that no log would admit.
	for _, path := range []string{
		"action_id", "action_type", "operator", "developer", "timestamp", "capsule_id", "format_version", "chain/parent_capsule_id", "chain/relation",
		"disposition/decision", "disposition/approver", "disposition/verdict_class", "effect/type", "effect/status", "assurance/ledger_mode",
	} {
		named := verified(t, odd, fixture.Capsule("a").With("capsule_id", fixture.Digest("a")).With(path, odd).JSON())
		var terminal strings.Builder
		Terminal{Out: &terminal}.Report(named.Name, named.Report)
		page := reportOf(t, 0, named, named)
		contains(t, page, `&lt;i&gt;\u001b[2J\u202e\u009b\u0000\u000d`)
		if strings.Contains(page, "<i>") || strings.ContainsAny(page+terminal.String(), "\x1b\u202e\u009b\x00\r") {
			t.Errorf("%s is not inert", path)
		}
	}
}

func TestUntrustedSignerIsNotCredible(t *testing.T) {
	t.Parallel()
	issuer := &client.Issuer{Signer: fixture.Key()}
	s, _, err := issuer.SignCapsule(fixture.Capsule("a").Sealed())
	fixture.Check(t, err)
	var v verify.Verifier
	fixture.Check(t, v.Trust.AddKey(issuer.Signer.Public))
	if did := Axes(v.Parsed(t.Context(), s))[1]; did.Tone != Good {
		t.Errorf("from a trusted key: %+v", did)
	}
	v.Trust.Revoke(issuer.Signer.Public.Thumbprint.String())
	if did := Axes(v.Parsed(t.Context(), s))[1]; did.Tone != Bad {
		t.Errorf("from a revoked key: %+v", did)
	}
}

// Each hash in the drawing must be the root of exactly the entries that it is labelled with.
func TestPathLabels(t *testing.T) {
	t.Parallel()
	treeOf := func(from, to uint64) *testonly.Tree {
		tree := testonly.New(rfc6962.DefaultHasher)
		for i := from; i < to; i++ {
			tree.AppendData([]byte{byte(i)})
		}
		return tree
	}
	for size := uint64(1); size <= 20; size++ {
		for index := range size {
			proof := &receipts.Inclusion{Tree: receipts.Tree{Size: size}, Index: index, Path: fixture.Must(treeOf(0, size).InclusionProof(index, size))}
			covered := uint64(1)
			for _, s := range pathOf(&verify.Report{Log: &verify.Logged{Inclusion: proof}}).Siblings {
				var first, last uint64
				if _, err := fmt.Sscanf(s.Covers, "entries %d–%d", &first, &last); err != nil {
					fixture.Must(fmt.Sscanf(s.Covers, "entry %d", &first))
					last = first
				}
				if covered += last + 1 - first; s.Hash != hex.EncodeToString(treeOf(first, last+1).Hash()) || s.Left != (last < index) {
					t.Errorf("entry %d of %d: wrong sibling %+v", index, size, s)
				}
			}
			if covered != size {
				t.Errorf("entry %d of %d: the path covers %d", index, size, covered)
			}
		}
	}
}
