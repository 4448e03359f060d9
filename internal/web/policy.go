package web

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"net/http"
	"strconv"
	"strings"

	"github.com/capsulelog/capsulelog/internal/view"
	"github.com/capsulelog/capsulelog/log"
	"github.com/capsulelog/capsulelog/register"
	"github.com/capsulelog/capsulelog/verify/keys"
	"github.com/capsulelog/capsulelog/verify/policy"
)

// Anyone may ask for the policy's pages, so their cost must not grow with it.
const (
	policyRows = 50
	maxNames   = 8
)

type policyPage struct {
	Position       uint64
	Rules          int
	Roles          []roleCount
	Grants         []grant
	Total          int
	Previous, Next int // page numbers; 0 if there is none
}

type roleCount struct {
	Name        string
	Count, Page int
}

type grant struct {
	Role, Holder string
	Revoked      bool
	Rights       []view.Fact
}

func (v *visit) policyInForce() error {
	number, err := strconv.ParseUint(cmp.Or(v.r.URL.Query().Get("page"), "1"), 10, 24)
	if err != nil || number == 0 {
		return log.ErrNotFound
	}
	n := int(number)
	body := describePolicy(v.policy, (n-1)*policyRows, n*policyRows)
	if body.Previous = n - 1; body.Grants == nil {
		return log.ErrNotFound
	} else if n*policyRows < body.Total {
		body.Next = n + 1
	}
	return render(v, http.StatusOK, "policy.html", "Policy in force", body)
}

// describePolicy counts every role, and lists the grants in [from, to).
func describePolicy(p *register.InForce, from, to int) policyPage {
	page := policyPage{Position: p.Position, Rules: p.Version}
	held := func(key *keys.Public, rights ...string) grant {
		return grant{Holder: key.Thumbprint.String(), Revoked: p.IsRevoked(key.Thumbprint), Rights: view.Facts(rights...)}
	}
	add := func(role string, count int, describe func(i int) grant) {
		page.Roles = append(page.Roles, roleCount{role + "s", count, page.Total/policyRows + 1})
		for i := max(from-page.Total, 0); i < min(to-page.Total, count); i++ {
			g := describe(i)
			g.Role = role
			page.Grants = append(page.Grants, g)
		}
		page.Total += count
	}
	add("admin", len(p.Admins), func(i int) grant { return held(p.Admins[i], "may", "change the policy, read everything") })
	add("issuer", len(p.Issuers), func(i int) grant {
		issuer := &p.Issuers[i]
		rights := []string{
			"signs as", names(issuer.Patterns), "agents", agents(issuer), "writes for", names(issuer.Operators), "cites", names(issuer.Cite),
			"memory", names(issuer.MemoryDomains), "types", names(issuer.ContentTypes), "ledgers", names(issuer.Ledgers),
		}
		for _, old := range issuer.Replaces[:min(len(issuer.Replaces), maxNames)] {
			rights = append(rights, "replaces", old.String())
		}
		if issuer.RateLimit > 0 {
			rights = append(rights, "rate", view.Count(issuer.RateLimit)+" a second")
		}
		switch {
		case issuer.Key != nil:
			return held(issuer.Key, rights...)
		case len(issuer.X509Root) > 0:
			return grant{Holder: fmt.Sprintf("X.509 root %x", sha256.Sum256(issuer.X509Root)), Rights: view.Facts(rights...)}
		}
		return grant{Holder: fmt.Sprintf("SPIFFE root %x", sha256.Sum256(issuer.SPIFFERoot)), Rights: view.Facts(rights...)}
	})
	add("auditor", len(p.Auditors), func(i int) grant { return held(p.Auditors[i].Key, "reads", names(p.Auditors[i].Operators)) })
	add("delegation root", len(p.DelegationRoots), func(i int) grant {
		return held(p.DelegationRoots[i].Key, "grants for", names(p.DelegationRoots[i].Operators))
	})
	add("delegate", len(p.Delegates), func(i int) grant { return held(p.Delegates[i], "may", "hold a hop of a delegation") })
	add("opaque domain", len(p.OpaqueDomains), func(i int) grant { return grant{Holder: p.OpaqueDomains[i]} })
	add("revoked key", len(p.Revoked), func(i int) grant { return grant{Holder: p.Revoked[i].String(), Revoked: true} })
	add("restarted ledger", len(p.RestartedLedgers), func(i int) grant {
		return grant{Holder: p.RestartedLedgers[i].Key.String(), Rights: view.Facts("ledger", p.RestartedLedgers[i].Ledger)}
	})
	return page
}

func agents(grant *policy.Issuer) string {
	if len(grant.Developers) == 0 && len(grant.Operators) > 0 && len(grant.Patterns) > 0 {
		return "any, on its own word"
	}
	return names(grant.Developers)
}

// names lists the first few of a list.
func names(list []string) string {
	var shown []string
	for _, name := range list[:min(len(list), maxNames)] {
		shown = append(shown, cmp.Or(view.Clip(name, 60), "(empty)"))
	}
	if len(list) > maxNames {
		return strings.Join(shown, ", ") + " and " + view.Count(len(list)-maxNames) + " more"
	}
	return strings.Join(shown, ", ")
}
