package main

import (
	"context"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/capsulelog/capsulelog/client"
	"github.com/capsulelog/capsulelog/internal/fixture"
	"github.com/capsulelog/capsulelog/internal/parallel"
	"github.com/capsulelog/capsulelog/verify/capsule"
	"github.com/capsulelog/capsulelog/verify/delegation"
	"github.com/capsulelog/capsulelog/verify/keys"
	"github.com/capsulelog/capsulelog/verify/policy"
	"github.com/capsulelog/capsulelog/verify/statement"
)

type answersCommand struct{}

const (
	fleetSize    = 1000
	paymentsEach = 50
)

// fleet is a log whose agents each hold a standing chain of three hops.
type fleet struct {
	commands
	agents []*client.Issuer
	// chainFlags give verify every agent's chain.
	chainFlags []string
}

func (answersCommand) Run(w *workspace) error {
	f := fleet{commands: commands{logserver: w.newLog("", workload{})}}
	f.registrar()
	must(os.Mkdir(f.path("payments"), 0o700))
	officer := fixture.Key()
	f.edit(func(d *policy.Document) { d.AddDelegationRoot(officer.Public, "acme") })
	for range fleetSize {
		f.addAgent(officer)
	}
	f.timeReports()
	f.timeSearches()
	return nil
}

// addAgent enrols an agent and logs its payments, so that each agent's have another policy.
func (f *fleet) addAgent(officer *keys.Signer) {
	agent := &client.Issuer{Signer: fixture.Key(), Name: developer(len(f.agents))}
	f.edit(func(d *policy.Document) {
		d.Enroll(policy.Issuer{Key: agent.Signer.Public, Patterns: []string{agent.Name}, Operators: []string{"acme"}})
		d.AddDelegate(agent.Signer.Public)
	})
	var chain *delegation.Chain
	now := time.Now()
	for _, by := range []*keys.Signer{officer, agent.Signer, agent.Signer} {
		chain = fixture.Must(delegation.Extend(chain, by, delegation.Hop{
			Issuer: "cfo", Subject: agent.Name, Confirmation: delegation.Confirmation{Key: agent.Signer.Public},
			Scopes: []string{"send_payment"}, IssuedAt: now.Unix(), ExpiresAt: now.Add(time.Hour).Unix(),
		}))
	}
	payments := make([]*statement.Statement, paymentsEach)
	parallel.For(paymentsEach, func(i int) {
		doc := fixture.Capsule(fmt.Sprint(agent.Name, i)).With("developer", agent.Name).With("timestamp", now.UTC().Format(time.RFC3339))
		payments[i] = signed(agent, doc.With(capsule.MemberProvenance+"/authz_ref", chain.Ref()))
	})
	f.keep("payments", payments)
	fixture.Must(f.client.Register(context.Background(), fixture.Must(agent.SignDelegation(chain))))
	f.agents = append(f.agents, agent)
	f.chainFlags = append(f.chainFlags, "--chain="+f.write(agent.Name+".json", fixture.Must(chain.Encode())))
}

func signed(issuer *client.Issuer, doc fixture.Doc) *statement.Statement {
	s, _, err := issuer.SignCapsule(doc.Sealed())
	must(err)
	return s
}

// keep registers statements, and files them by id, which is no order of the log's.
func (f *fleet) keep(folder string, statements []*statement.Statement) {
	for _, result := range fixture.Must(f.client.RegisterAll(context.Background(), statements)) {
		must(result.Err)
		f.write(fmt.Sprintf("%s/%v.cose", folder, result.Statement.ID()), result.Statement.Encode())
	}
}

func (f *fleet) timeReports() {
	const payments = fleetSize * paymentsEach
	written := f.logctl("policy", "show", "--out", "policy.cose")
	row("write 1,000 policies", "%v; the file has %d KB", written, fixture.Must(os.Stat(f.path("policy.cose"))).Size()/1000)
	verify := func(args ...string) usage {
		return f.logctl(slices.Concat([]string{"verify", "--json", "--trust", "policy.cose", "--require", "anchored,time"}, args)...)
	}
	file, page := f.firstFile("payments")
	row("verify one payment with them", "%v", verify(file))
	rated("verify 50,000 payments", payments, verify("payments"))
	rated("the same with PB-1", payments, verify(slices.Concat(f.chainFlags, []string{"--require", "pb1", "payments"})...))
	rated("the same with --chain-from-log", payments, verify("--chain-from-log", "--key", "admin.jwk", "--require", "pb1", "payments"))
	row("policy show --at the first entry", "%v", f.logctl("policy", "show", "--at", "0"))
	f.page("a payment's page", page)
}

func (f *fleet) timeSearches() {
	must(os.Mkdir(f.path("copies"), 0o700))
	doc, copies := fixture.Capsule("copied").With("developer", ""), make([]*statement.Statement, fleetSize)
	for i, agent := range f.agents {
		copies[i] = signed(agent, doc)
	}
	f.keep("copies", copies)
	_, page := f.firstFile("copies")
	row("a capsule with 1,000 signers: search", "%v", f.search("--action-id", "copied"))
	row("its signers", "%v", f.search("--signers-of", doc.ID()))
	f.page("its page", page)
	hourAgo := time.Now().Add(-time.Hour).UTC().Format(time.RFC3339)
	for _, filter := range []string{"since", "until", "logged_since", "logged_until"} {
		f.page("a search page by "+filter, "/v1/entries?"+filter+"="+hourAgo)
	}
}
