package main

import (
	"context"
	"net/url"
	"os"
	"strings"

	"github.com/capsulelog/capsulelog/client"
	"github.com/capsulelog/capsulelog/internal/ingest"
	"github.com/capsulelog/capsulelog/internal/search"
)

type searchCommand struct {
	Key string `required:"" placeholder:"FILE" help:"A reader's private key."`

	CapsuleID     *string `group:"Filters" name:"capsule-id" placeholder:"ID" help:"The capsule with this id."`
	ActionID      *string `empty:"ok" group:"Filters" name:"action-id" placeholder:"ID" help:"Capsules, outcomes and chains about this action."`
	Issuer        *string `empty:"ok" group:"Filters" placeholder:"ISS" help:"Signed under this iss."`
	Operator      *string `empty:"ok" group:"Filters" placeholder:"NAME" help:"Of this operator."`
	Developer     *string `empty:"ok" group:"Filters" placeholder:"NAME" help:"By this agent."`
	VerdictClass  *string `empty:"ok" group:"Filters" placeholder:"CLASS" help:"With this verdict, such as executed or blocked."`
	EffectStatus  *string `empty:"ok" group:"Filters" placeholder:"STATUS" help:"With this effect status, such as confirmed."`
	MemoryDomain  *string `empty:"ok" group:"Filters" placeholder:"DOMAIN" help:"The roots of this memory domain."`
	MemoryRoot    *string `group:"Filters" placeholder:"ROOT" help:"The statement that covers this memory root."`
	AuthzRef      *string `empty:"ok" group:"Filters" placeholder:"REF" help:"The delegation chain with this reference."`
	Kind          *string `empty:"ok" group:"Filters" placeholder:"KIND" help:"capsule, outcome, memory_root, delegation, ledger_checkpoint, policy, log_statement or other."`
	Since         *string `group:"Filters" placeholder:"TIME" help:"From this date or RFC 3339 time: when it was logged, or a capsule's own time if that is earlier."`
	Until         *string `group:"Filters" placeholder:"TIME" help:"Before this date or time."`
	LoggedSince   *string `group:"Filters" placeholder:"TIME" help:"Logged from this date or time on, by the log's clock."`
	LoggedUntil   *string `group:"Filters" placeholder:"TIME" help:"Logged before this date or time."`
	SignersOf     *string `group:"Filters" placeholder:"ID" help:"Every statement of a capsule. Any other search lists a capsule once."`
	AncestorsOf   *string `group:"Filters" placeholder:"ID" help:"A capsule's ancestors, nearest first."`
	DescendantsOf *string `group:"Filters" placeholder:"ID" help:"A capsule's descendants."`
	ChildrenOf    *string `group:"Filters" placeholder:"ID" help:"A capsule's children."`
	Open          bool    `group:"Filters" help:"Blocked or deferred capsules that nothing has closed."`

	Newest bool   `help:"Newest first."`
	Limit  int    `placeholder:"N" help:"Stop after this many (default: all)."`
	Cursor string `empty:"ok" help:"Go on from where a --limit stopped. '' is the start."`
	Format string `default:"table" enum:"table,json,csv" help:"table, json (JSON Lines) or csv."`
	Out    string `placeholder:"DIR" help:"Also write each hit as a file that verifies offline."`
}

func (searchCommand) Help() string {
	return `Each hit's receipt is checked, and so is that it matches the search. That nothing is missing, and that an item is still open, are the log's word.

Examples:

  logctl search --key auditor.jwk --log-key log.vkey --operator acme --open
  logctl search --key auditor.jwk --log-key log.vkey --developer po-agent@1 --since 2026-12-01 --format csv > december.csv`
}

func (c searchCommand) parameters() url.Values {
	values := url.Values{}
	for name, value := range map[string]*string{
		"capsule_id": c.CapsuleID, "action_id": c.ActionID, "issuer": c.Issuer, "operator": c.Operator, "developer": c.Developer,
		"verdict_class": c.VerdictClass, "effect_status": c.EffectStatus, "memory_domain": c.MemoryDomain, "memory_root": c.MemoryRoot,
		"authz_ref": c.AuthzRef, "kind": c.Kind, "since": c.Since, "until": c.Until,
		"logged_since": c.LoggedSince, "logged_until": c.LoggedUntil, "signers_of": c.SignersOf,
		"ancestors_of": c.AncestorsOf, "descendants_of": c.DescendantsOf, "children_of": c.ChildrenOf,
	} {
		if value != nil {
			values.Set(name, *value)
			// It may have been set for another command, and would narrow the search unseen.
			variable := "CAPSULELOG_" + strings.ToUpper(name)
			if inherited, set := os.LookupEnv(variable); set && inherited == *value {
				warn("showing only %s %q, from %s", name, *value, variable)
			}
		}
	}
	if c.Open {
		values.Set("open", "true")
	}
	if c.Newest {
		values.Set("order", "newest")
	}
	return values
}

func (c searchCommand) Run(ctx context.Context, g *globals) error {
	log, err := g.namedClient(ctx, c.Key)
	if err != nil {
		return err
	}
	parameters, out := c.parameters(), ingest.Folder(c.Out)
	if _, err := search.Parse(parameters); err != nil {
		return err
	} else if out != "" {
		if err := out.Create(); err != nil {
			return err
		}
	}
	write := map[string]func(*globals, []client.Hit, bool) error{"table": writeTable, "csv": writeCSV, "json": writeJSON}[c.Format]
	if g.JSON {
		write = writeJSON
	}
	first := true
	rest, err := log.SearchAll(ctx, parameters, c.Cursor, c.Limit, func(hits []client.Hit) error {
		for _, hit := range hits {
			if err := c.save(ctx, log, hit); err != nil {
				return err
			}
		}
		err := write(g, hits, first)
		first = false
		return err
	})
	if rest != "" {
		warn("there are more; go on with --cursor=%s", rest)
	}
	return err
}

// save writes a hit into --out. It adds the capsule's other statements, since
// the one that is listed need not be by the holder of its authority.
func (c searchCommand) save(ctx context.Context, log *client.Client, hit client.Hit) error {
	if c.Out == "" {
		return nil
	}
	saveAll := func(hits []client.Hit) error {
		for _, hit := range hits {
			if _, err := ingest.Folder(c.Out).Save(hit.Report.Statement, hit.ID); err != nil {
				return err
			}
		}
		return nil
	}
	if err := saveAll([]client.Hit{hit}); err != nil || hit.OtherSigners == 0 || c.SignersOf != nil {
		return err
	}
	_, err := log.SearchAll(ctx, url.Values{"signers_of": {hit.ID}}, "", 0, saveAll)
	return err
}
