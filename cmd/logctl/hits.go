package main

import (
	"cmp"
	"encoding/csv"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/capsulelog/capsulelog/client"
	"github.com/capsulelog/capsulelog/internal/inert"
	"github.com/capsulelog/capsulelog/internal/view"
	"github.com/capsulelog/capsulelog/verify/keys"
)

func writeJSON(g *globals, hits []client.Hit, _ bool) error {
	for _, hit := range hits {
		hit.Statement = nil
		if err := printJSON(g, hit.Hit); err != nil {
			return err
		}
	}
	return nil
}

func writeTable(g *globals, hits []client.Hit, first bool) error {
	if first && len(hits) == 0 {
		g.printf("Nothing that this key may read matches.")
		return nil
	}
	table := tabwriter.NewWriter(g.out, 0, 0, 2, ' ', 0)
	if first {
		fmt.Fprintln(table, "INDEX\tTIME\tOPERATOR\tAGENT\tACTION\tVERDICT\tEFFECT\tID")
	}
	for _, hit := range hits {
		row := view.RowOf(hit.Hit)
		cell := func(text string, notes ...string) string {
			text = view.Clip(cmp.Or(text, "-"), 64)
			if len(notes) > 0 {
				text += " (" + strings.Join(notes, ", ") + ")"
			}
			return inert.Text(text)
		}
		var signer []string
		if row.Signer != "" {
			signer = []string{"signed by " + view.Clip(row.Signer, 64)}
		}
		if hit.Open {
			row.Marks = slices.Insert(row.Marks, 0, "open")
		}
		cells := []string{
			strconv.FormatUint(hit.Index, 10), cell(row.Time), cell(hit.Operator), cell(row.Agent, signer...), cell(row.What),
			cell(row.Verdict, row.Marks...), cell(hit.EffectStatus), cell(cmp.Or(hit.ID, hit.EntryID.String())),
		}
		fmt.Fprintln(table, strings.Join(cells, "\t"))
	}
	return table.Flush()
}

func writeCSV(g *globals, hits []client.Hit, first bool) error {
	table := csv.NewWriter(g.out)
	var rows [][]string
	if first {
		rows = append(rows, []string{
			"index", "logged_at", "open", "entry_id", "kind", "issuer", "subject", "capsule_id", "timestamp", "operator", "developer", "action_id",
			"verdict_class", "effect_type", "effect_status", "parent_capsule_id", "relation", "authz_ref", "memory_domain", "memory_root",
			"effective_time", "logged_late", "timestamp_after_logging", "other_signers", "time_disputed",
		})
	}
	for _, hit := range hits {
		root := ""
		if hit.MemoryRoot != (keys.Digest{}) {
			root = hit.MemoryRoot.String()
		}
		row := []string{strconv.FormatUint(hit.Index, 10), hit.LoggedAt.Format(time.RFC3339), strconv.FormatBool(hit.Open)}
		for _, text := range []string{
			hit.EntryID.String(), hit.Kind, hit.Issuer, hit.Subject, hit.ID, hit.Timestamp, hit.Operator, hit.Developer, hit.ActionID,
			hit.VerdictClass, hit.EffectType, hit.EffectStatus, hit.Parent, hit.Relation, hit.AuthzRef, hit.MemoryDomain, root,
		} {
			row = append(row, inert.Cell(text))
		}
		row = append(row, hit.Effective.Format(time.RFC3339Nano), strconv.FormatBool(hit.Late), strconv.FormatBool(hit.Postdated), strconv.Itoa(hit.OtherSigners), strconv.FormatBool(hit.Disputed))
		rows = append(rows, row)
	}
	return table.WriteAll(rows)
}
