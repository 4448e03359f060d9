package view

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/capsulelog/capsulelog/verify"
	"github.com/capsulelog/capsulelog/wire"
)

// Row is a search hit of any kind, in the columns that suit a capsule.
type Row struct {
	wire.Hit
	Time, Agent, What, Verdict string
	Tone                       Tone
	// Signer is set where the agent's name is not the one that was signed under.
	Signer string
	// Marks say what a reader should know of the row's time and signers.
	Marks []string
}

func timeMarks(t verify.Times) (marks []string) {
	if t.Late {
		marks = append(marks, "logged late")
	}
	if t.Postdated {
		marks = append(marks, "postdated")
	}
	if t.Disputed {
		marks = append(marks, "log's time disputed")
	}
	return marks
}

// RowOf returns a hit's row.
func RowOf(hit wire.Hit) Row {
	row := Row{Hit: hit, Time: Time(hit.Effective), Agent: cmp.Or(hit.Developer, hit.Issuer), What: cmp.Or(hit.ActionID, hit.Subject), Tone: Unknown}
	if row.Agent != hit.Issuer {
		row.Signer = hit.Issuer
	}
	row.Marks = timeMarks(hit.Times)
	if hit.OtherSigners > 0 {
		row.Marks = append(row.Marks, Plural(hit.OtherSigners, "more signer", "more signers"))
	}
	switch hit.Kind {
	case verify.KindCapsule:
		row.Verdict, row.Tone = cmp.Or(hit.VerdictClass, "no verdict"), VerdictTone(hit.VerdictClass)
	case verify.KindMemoryRoot:
		row.What, row.Verdict = fmt.Sprintf("%s, seq %d", hit.MemoryDomain, hit.MemorySeq), "memory root"
	default:
		row.Verdict = strings.ReplaceAll(hit.Kind, "_", " ")
	}
	return row
}
