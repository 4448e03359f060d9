package view

import (
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"html/template"
	"io"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/capsulelog/capsulelog/internal/input"
	"github.com/capsulelog/capsulelog/receipts"
	"github.com/capsulelog/capsulelog/verify"
)

// What a report shows, so that a browser can still open and print it. Its
// summary counts everything, and the gravest results come first.
const (
	maxInFull    = 100
	maxListed    = 2000
	maxRelatives = 10
	maxSkipped   = 20
)

// ReportStartSize is how much of a file IsReport needs.
const ReportStartSize = 1024

// reportStart must go on matching the reports of earlier versions.
var reportStart = regexp.MustCompile(`^<!doctype html>\s*<html lang="en">\s*<head>\s*<meta charset="utf-8">\s*` +
	`<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'sha256-[^>]*>\s*(<meta [^>]*>\s*)*<title>Verification report: `)

// IsReport reports whether a file that starts so was written by WriteReport.
func IsReport(start []byte) bool { return reportStart.Match(start) }

// Named is a report and the name of the input that it is about.
type Named struct {
	Name   string
	Report *verify.Report
}

type reportPage struct {
	Style     template.CSS
	StyleHash string
	Written   time.Time
	LogKeys   []string

	Headline          string
	Tone              Tone
	Total, Unreadable int
	Skipped, Repeats  int
	FirstSkipped      []input.Skipped
	Tally             []verdictCount
	Listed            []listedResult
	Unlisted          int
	Entries           []*Entry
}

type verdictCount struct {
	Verdict string
	Tone    Tone
	Count   int
}

type listedResult struct {
	Name, Title, Link string
	Verdict, Why      string
	Tone              Tone
}

// WriteReport writes reports as one page that loads nothing. unreadable is the
// number of inputs that gave no report, and skipped is what was never read.
func WriteReport(w io.Writer, reports []Named, logKeys []*receipts.LogKey, unreadable int, skipped ...input.Skipped) error {
	hash := sha256.Sum256([]byte(Stylesheet))
	inputs := len(reports)
	reports, several := oncePerCapsule(reports)
	page := reportPage{
		Repeats: inputs - len(reports),
		Style:   template.CSS(Stylesheet), StyleHash: base64.StdEncoding.EncodeToString(hash[:]), Written: time.Now(),
		Total: len(reports), Unreadable: unreadable, Unlisted: max(len(reports)-maxListed, 0),
		Skipped: len(skipped), FirstSkipped: skipped[:min(len(skipped), maxSkipped)],
	}
	for _, key := range logKeys {
		page.LogKeys = append(page.LogKeys, key.String())
	}
	reports = slices.SortedStableFunc(slices.Values(reports), func(a, b Named) int { return gravity(b.Report) - gravity(a.Report) })
	page.summarize(reports)
	family := familyOf(reports)
	for i, named := range reports[:min(len(reports), maxListed)] {
		row := listedResult{Name: named.Name, Link: anchor(i)}
		_, row.Title = heading(named.Report)
		if row.Verdict, row.Tone = Verdict(named.Report); !named.Report.OK {
			gravest, _ := Findings(named.Report, 1)
			row.Why = gravest[0].Code
		}
		if times := named.Report.Times; times != nil && times.Late {
			row.Why = strings.TrimSpace(row.Why + " logged_late")
		}
		if page.Listed = append(page.Listed, row); i < maxInFull {
			entry := EntryOf(named.Name, named.Report)
			entry.Chain = family.chain(i)
			if action, ok := named.Report.Action(); ok {
				for _, other := range several[action][:min(len(several[action]), maxInFull)] {
					entry.Signers = append(entry.Signers, SignerOf(other.Name, "", other.Report))
				}
			}
			page.Entries = append(page.Entries, entry)
		}
	}
	return template.Must(Templates().ParseFS(templateFiles, "templates/report.html")).ExecuteTemplate(w, "report.html", page)
}

func gravity(r *verify.Report) int {
	_, tone := Verdict(r)
	return slices.Index([]Tone{Good, Notice, Unknown, Bad}, tone)
}

// anchor returns the link to a result, or "" if it is not shown in full.
func anchor(i int) string {
	if i >= maxInFull {
		return ""
	}
	return fmt.Sprintf("#result-%d", i)
}

// summarize takes the reports gravest first.
func (p *reportPage) summarize(reports []Named) {
	failed := 0
	for _, named := range reports {
		verdict, tone := Verdict(named.Report)
		i := slices.IndexFunc(p.Tally, func(c verdictCount) bool { return c.Verdict == verdict })
		if i < 0 {
			i, p.Tally = len(p.Tally), append(p.Tally, verdictCount{verdict, tone, 0})
		}
		if p.Tally[i].Count++; !named.Report.OK {
			failed++
		}
	}
	switch {
	case failed > 0:
		p.Headline, p.Tone = fmt.Sprintf("%s of %s failed", Count(failed), Count(p.Total)), Bad
	case p.Unreadable > 0:
		p.Headline, p.Tone = "The check is incomplete", Bad
	case p.Total == 0:
		p.Headline, p.Tone = "Nothing was checked", Unknown
	case p.Tally[0].Tone == Bad:
		p.Headline, p.Tone = "There is evidence against the log", Bad
	default:
		p.Headline, p.Tone = "No check failed", p.Tally[0].Tone
	}
}
