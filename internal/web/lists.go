package web

import (
	"errors"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/capsulelog/capsulelog/internal/search"
	"github.com/capsulelog/capsulelog/internal/view"
	"github.com/capsulelog/capsulelog/verify"
	"github.com/capsulelog/capsulelog/verify/capsule"
	"github.com/capsulelog/capsulelog/verify/keys"
	"github.com/capsulelog/capsulelog/wire"
)

// emptyOperator asks for the operator "", which a blank field cannot.
const emptyOperator = "empty_operator"

// list is a page of search results. Every list takes every filter of the API;
// they differ in what they always filter by and in how they show a row.
type list struct {
	template, title string
	always          url.Values
	fields, folded  []field
}

// field is an input of a list's form.
type field struct {
	Name, Label, Hint string
	Choices           []view.Fact // make it a menu
	Suggestions       []string
	Checkbox          bool
	Value             string
}

var (
	agentField    = field{Name: "developer", Label: "Agent"}
	operatorField = field{Name: "operator", Label: "Operator"}
	domainField   = field{Name: "memory_domain", Label: "Memory domain"}
	sinceField    = field{Name: "since", Label: "Since (UTC)", Hint: "YYYY-MM-DD"}
	untilField    = field{Name: "until", Label: "Before (UTC)", Hint: "YYYY-MM-DD"}
	verdictField  = field{Name: "verdict_class", Label: "Verdict", Suggestions: capsule.VerdictClasses()}

	searchList = list{
		template: "search.html", title: "Search",
		fields: []field{agentField, operatorField, {Name: "action_id", Label: "Action id"}, verdictField, sinceField, untilField},
		folded: []field{
			{Name: "kind", Label: "Kind", Choices: view.Facts(
				"capsule", verify.KindCapsule, "outcome", verify.KindOutcome, "memory root", verify.KindMemoryRoot, "delegation", verify.KindDelegation,
				"ledger checkpoint", verify.KindLedger, "policy", verify.KindPolicy, "log statement", verify.KindLog, "other", verify.KindOther)},
			{Name: "logged_since", Label: "Logged since (UTC)", Hint: "YYYY-MM-DD"}, {Name: "logged_until", Label: "Logged before (UTC)", Hint: "YYYY-MM-DD"},
			{Name: "effect_status", Label: "Effect status"}, {Name: "issuer", Label: "Issuer"}, {Name: "capsule_id", Label: "Capsule id"},
			{Name: "children_of", Label: "Children of", Hint: "capsule id"}, {Name: "ancestors_of", Label: "Ancestors of", Hint: "capsule id"},
			{Name: "descendants_of", Label: "Descendants of", Hint: "capsule id"}, {Name: "signers_of", Label: "Signers of", Hint: "capsule id"},
			domainField, {Name: "memory_root", Label: "Memory root"},
			{Name: "authz_ref", Label: "Delegation", Hint: "sha256:…"},
			{Name: "order", Label: "Order", Choices: view.Facts("newest first", "newest", "oldest first", "oldest")},
			{Name: "limit", Label: "Rows a page", Hint: "50"},
			{Name: "open", Label: "Only open items", Checkbox: true}, {Name: emptyOperator, Label: "Only the empty operator", Checkbox: true},
		},
	}
	agentList  = list{template: "agent.html", title: "Agent timeline", always: url.Values{"kind": {verify.KindCapsule}}, fields: []field{agentField, verdictField, sinceField, untilField}}
	openList   = list{template: "open.html", title: "Open items", always: url.Values{"open": {"true"}}, fields: []field{agentField, operatorField, verdictField}}
	memoryList = list{template: "memory.html", title: "Memory roots", always: url.Values{"kind": {verify.KindMemoryRoot}}, fields: []field{domainField}}
)

type listPage struct {
	Fields, Folded []field
	Unfold         bool // one of Folded is in use
	Filters        url.Values
	Problem        string
	Rows           []row
	First, Next    string // links to other pages
}

type row struct {
	view.Row
	Link string
	// Day is set on the first of a run of rows with the same date.
	Day, Clock, Age string
}

func (l list) serve(v *visit) error {
	filters, err := url.ParseQuery(v.r.URL.RawQuery)
	// A form sends its blank fields too.
	maps.DeleteFunc(filters, func(_ string, values []string) bool { return slices.Equal(values, []string{""}) })
	body := listPage{Fields: filled(l.fields, filters), Folded: filled(l.folded, filters), Filters: filters}
	body.Unfold = slices.ContainsFunc(body.Folded, func(f field) bool { return f.Value != "" })
	var query *search.Query
	if err == nil {
		query, err = l.query(filters)
	}
	if err != nil {
		body.Problem = err.Error()
		return render(v, http.StatusBadRequest, l.template, l.title, body)
	}
	found, err := v.Page(v.r.Context(), query)
	if err != nil {
		return err
	}
	body.Rows = rowsOf(found.Entries)
	other := maps.Clone(filters)
	if other.Del("cursor"); filters.Has("cursor") {
		body.First = v.r.URL.Path + "?" + other.Encode()
	}
	if other.Set("cursor", found.Next); found.Next != "" {
		body.Next = v.r.URL.Path + "?" + other.Encode()
	}
	return render(v, http.StatusOK, l.template, l.title, body)
}

func (l list) query(filters url.Values) (*search.Query, error) {
	values := maps.Clone(filters)
	if values.Has(emptyOperator) {
		if values.Get(emptyOperator) != "true" || values.Has("operator") {
			return nil, errors.New(emptyOperator + ": the only value is true, and only without an operator")
		}
		values.Del(emptyOperator)
		values.Set("operator", "")
	}
	maps.Copy(values, l.always)
	if !values.Has("order") && !values.Has("ancestors_of") && !values.Has("descendants_of") {
		values.Set("order", "newest")
	}
	return search.Parse(values)
}

func filled(fields []field, filters url.Values) []field {
	fields = slices.Clone(fields)
	for i := range fields {
		fields[i].Value = filters.Get(fields[i].Name)
	}
	return fields
}

func rowsOf(hits []wire.Hit) []row {
	rows, day := make([]row, len(hits)), ""
	for i, hit := range hits {
		at := hit.Effective
		rows[i] = row{Row: view.RowOf(hit), Link: entryLink(hit.EntryID), Clock: at.UTC().Format(time.TimeOnly), Age: age(time.Since(hit.LoggedAt))}
		rows[i].Agent, rows[i].Signer = shortName(rows[i].Agent), shortName(rows[i].Signer)
		if date := at.UTC().Format("Monday 2 January 2006"); date != day {
			rows[i].Day, day = date, date
		}
	}
	return rows
}

// shortName abbreviates the iss of a key that gave no name.
func shortName(issuer string) string {
	if thumbprint, ok := strings.CutPrefix(issuer, keys.ThumbprintURN); ok {
		return "key " + view.Clip(thumbprint, 12)
	}
	return issuer
}
