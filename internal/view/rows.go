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
}

// RowOf returns a hit's row.
func RowOf(hit wire.Hit) Row {
	row := Row{Hit: hit, Time: Time(hit.LoggedAt), Agent: cmp.Or(hit.Developer, hit.Issuer), What: cmp.Or(hit.ActionID, hit.Subject), Tone: Unknown}
	if at, ok := hit.Time(); ok {
		row.Time = Time(at)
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
