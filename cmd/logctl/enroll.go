package main

import (
	"cmp"
	"context"
	"crypto/sha256"
	"crypto/x509"
	"encoding/hex"
	"errors"
	"fmt"
	"path/filepath"
	"slices"

	"github.com/capsulelog/capsulelog/internal/files"
	"github.com/capsulelog/capsulelog/verify/keys"
	"github.com/capsulelog/capsulelog/verify/policy"
	"github.com/capsulelog/capsulelog/verify/statement"
)

type policyEnrollCommand struct {
	adminFlag
	Role       string `repeat:"no" default:"issuer" enum:"issuer,auditor,admin,delegation-root,delegate" help:"issuer, auditor, admin, delegation-root or delegate."`
	Key        string `xor:"who" required:"" placeholder:"FILE" help:"A public key: JWK, PEM, DER, OpenSSH, or an SDK's key as it stores or prints it."`
	X509Root   string `xor:"who" required:"" name:"x509-root" env:"CAPSULELOG_X509_ROOT" placeholder:"FILE" help:"Or a root certificate, whose leaves may sign under their own names."`
	SPIFFERoot string `xor:"who" required:"" name:"spiffe-root" placeholder:"FILE" help:"Or the bundle of a SPIFFE trust domain, as PEM or JSON."`

	Operator []string `empty:"ok" sep:"none" help:"An operator to write for, audit or be a root for. '*' is all; '' is the SDK's default."`

	Issuer       []string `sep:"none" group:"For an issuer" placeholder:"PATTERN" help:"The iss values that it may use; * matches any text."`
	Developer    []string `sep:"none" group:"For an issuer" placeholder:"PATTERN" help:"The agents whose capsules it may sign (default for a key: its --issuer patterns). With no --issuer, it binds the key's grants that have none."`
	Cite         []string `empty:"ok" sep:"none" group:"For an issuer" placeholder:"OPERATOR" help:"Another operator whose capsules it may name as parents."`
	MemoryDomain []string `sep:"none" group:"For an issuer" placeholder:"DOMAIN" help:"A memory domain that it owns."`
	Opaque       bool     `group:"For an issuer" help:"Those domains are hashed by another system, so only their order is checked."`
	ContentType  []string `sep:"none" group:"For an issuer" placeholder:"TYPE" help:"Another content type that it may register, or hash-envelope."`
	Ledger       []string `sep:"none" group:"For an issuer" placeholder:"PATH" help:"A capsule-emit ledger on this machine, whose checkpoints it may post."`
	LedgerID     []string `sep:"none" group:"For an issuer" name:"ledger-id" placeholder:"ID" help:"The same, by the ledger's log id."`
	Replaces     []string `sep:"none" group:"For an issuer" placeholder:"KEY" help:"An enrolled key, as a file or thumbprint, whose ledgers and memory domains it continues. It revokes nothing."`
	RateLimit    int      `group:"For an issuer" placeholder:"N" help:"Statements a second, for each server."`
}

func (policyEnrollCommand) Help() string {
	return `Enrolling again adds to what a key may do. To take rights away, use policy apply.

Examples:

  logctl policy enroll --admin-key data/admin.jwk --key agent.pub.jwk --issuer 'po-agent*' --operator acme
  logctl policy enroll --admin-key data/admin.jwk --key auditor.pub.jwk --role auditor --operator '*'
  logctl policy enroll --admin-key data/admin.jwk --key capsule-ledger.signing_key.pem --ledger capsule-ledger`
}

func (c policyEnrollCommand) Run(ctx context.Context, g *globals) (err error) {
	grant := policy.Issuer{
		Patterns: c.Issuer, Operators: c.Operator, Developers: c.Developer, Cite: c.Cite, MemoryDomains: c.MemoryDomain,
		ContentTypes: c.ContentType, Ledgers: c.LedgerID, RateLimit: c.RateLimit,
	}
	for _, contentType := range c.ContentType {
		if err := statement.CheckSpelling(contentType); err != nil {
			return fmt.Errorf("--content-type: %w", err)
		}
	}
	for _, path := range c.Ledger {
		id, err := ledgerID(path)
		if err != nil {
			return fmt.Errorf("--ledger: %w; for a ledger on another machine, use --ledger-id", err)
		}
		grant.Ledgers = append(grant.Ledgers, id)
	}
	if err := c.checkFlags(grant); err != nil {
		return err
	}
	who, roots := cmp.Or(c.X509Root, c.SPIFFERoot), new(keys.Bundle)
	if c.Key == "" {
		if roots, err = readBundle(who); err == nil && len(roots.Certificates) == 0 {
			err = fmt.Errorf("%s holds no certificate", who)
		} else if err == nil && slices.ContainsFunc(roots.Certificates, func(c *x509.Certificate) bool { return !c.IsCA }) {
			err = fmt.Errorf("%s holds a certificate that is not a CA's; give the roots alone", who)
		}
	} else if _, isHex := keys.ParseHex64(c.Key); isHex && !files.Exists(c.Key) {
		grant.Key, err = keys.ParsePublic([]byte(c.Key))
	} else {
		grant.Key, err = readKey(c.Key, parseEnrolledKey)
	}
	if err != nil {
		return err
	} else if grant.Key != nil {
		who = grant.Key.Thumbprint.String()
	}

	var unbound []*policy.Issuer
	err = c.edit(ctx, g, fmt.Sprintf("Enrolled %s as %s.", who, c.Role), func(d *policy.Document) error {
		if grant.Key != nil && slices.Contains(d.Revoked, grant.Key.Thumbprint) {
			return fmt.Errorf("key %s is revoked; make a new one", who)
		} else if c.Opaque {
			d.AddOpaqueDomains(c.MemoryDomain...)
		}
		switch c.Role {
		case "admin":
			d.AddAdmin(grant.Key)
		case "auditor":
			d.AddAuditor(grant.Key, c.Operator...)
		case "delegation-root":
			d.AddDelegationRoot(grant.Key, c.Operator...)
		case "delegate":
			d.AddDelegate(grant.Key)
		default:
			if grant.Replaces, err = c.replaced(d); err != nil {
				return err
			}
			if grant.Key == nil {
				c.addRoots(d, grant, roots)
				break
			}
			if err := enrollKey(d, grant); err != nil {
				return err
			}
			unbound = d.Unbound(grant.Key.Thumbprint)
		}
		return nil
	})
	if err != nil {
		return err
	}
	for _, grant := range unbound {
		warn("under iss %q this key may sign as any agent; to bind it, enrol it with --developer PATTERN and no --issuer", grant.Patterns)
	}
	return nil
}

// enrollKey refuses agents that would end up in no grant with an operator, since
// the admin would think the key bound.
func enrollKey(d *policy.Document, grant policy.Issuer) error {
	if len(grant.Patterns) == 0 && len(grant.Developers) > 0 {
		d.Bind(grant.Key.Thumbprint, grant.Developers)
	} else {
		d.Enroll(grant)
	}
	hasThem := func(other policy.Issuer) bool {
		lacks := func(developer string) bool { return !slices.Contains(other.Developers, developer) }
		samePatterns := len(grant.Patterns) == 0 || slices.Equal(other.Patterns, grant.Patterns)
		sameKey := other.Key != nil && other.Key.Thumbprint == grant.Key.Thumbprint
		return sameKey && samePatterns && len(other.Operators) > 0 && !slices.ContainsFunc(grant.Developers, lacks)
	}
	switch {
	case len(grant.Developers) == 0 || slices.ContainsFunc(d.Issuers, hasThem):
		return nil
	case len(grant.Patterns) == 0:
		return errors.New("the key has no grant that admits any agent; to add an agent to a grant, name that with --issuer")
	}
	return fmt.Errorf("the key has no grant with an operator and exactly the iss patterns %q; add --operator, or leave out --issuer to bind the grants that it has", grant.Patterns)
}

// replaced returns the keys that --replaces names. Each must be in the policy,
// or a slip would quietly start a second ledger.
func (c policyEnrollCommand) replaced(d *policy.Document) (thumbprints []keys.Digest, err error) {
	if len(c.Replaces) == 0 {
		return nil, nil
	}
	p, err := policy.New(*d)
	if err != nil {
		return nil, err
	}
	for _, name := range c.Replaces {
		var key *keys.Public
		if raw, isHex := keys.ParseHex64(name); isHex && !files.Exists(name) {
			key = p.Key(raw[:])
		} else if thumbprint, err := keys.ParseDigest(name); err == nil && !files.Exists(name) {
			key = p.Key(thumbprint[:])
		} else if given, err := readKey(name, parseRevokedKey); err != nil {
			return nil, fmt.Errorf("--replaces: %w", err)
		} else {
			key = p.Key(given.Thumbprint[:])
		}
		if key == nil {
			return nil, fmt.Errorf("--replaces: the policy has no key %s", name)
		}
		thumbprints = append(thumbprints, key.Thumbprint)
	}
	return thumbprints, nil
}

func (c policyEnrollCommand) addRoots(d *policy.Document, grant policy.Issuer, roots *keys.Bundle) {
	for _, root := range roots.Certificates {
		if c.X509Root != "" {
			grant.X509Root = root.Raw
		} else {
			grant.SPIFFERoot = root.Raw
		}
		d.AddIssuer(grant)
	}
}

// checkFlags refuses a flag that the role would ignore, and a role that would be useless.
func (c policyEnrollCommand) checkFlags(grant policy.Issuer) error {
	issuerFlags := len(slices.Concat(grant.Patterns, c.Developer, c.Replaces, grant.Cite, grant.MemoryDomains, grant.ContentTypes, grant.Ledgers)) > 0 || c.RateLimit != 0 || c.Key == ""
	scoped := c.Role == "auditor" || c.Role == "delegation-root"
	switch {
	case c.Opaque && len(c.MemoryDomain) == 0:
		return errors.New("--opaque needs --memory-domain")
	case c.Role == "issuer" && len(c.Developer) > 0 && len(c.Issuer) == 0:
		if c.Key == "" || len(slices.Concat(c.Operator, c.Replaces, c.Cite, c.MemoryDomain, c.ContentType, grant.Ledgers)) > 0 || c.RateLimit != 0 {
			return errors.New("without --issuer, --developer binds a key's existing grants, and takes no other right with it")
		}
	case c.Role == "issuer" && len(grant.Patterns)+len(grant.Ledgers) == 0:
		return errors.New("an issuer needs --issuer PATTERN, or --ledger")
	case c.Role == "issuer" && len(slices.Concat(c.Operator, c.Developer, c.Replaces, c.Cite, c.MemoryDomain, c.ContentType, grant.Ledgers)) == 0 && c.RateLimit == 0:
		return errors.New("an issuer needs something to write: --operator, --memory-domain, --content-type or --ledger")
	case c.Role != "issuer" && issuerFlags:
		return fmt.Errorf("role %s takes --key, and none of an issuer's flags", c.Role)
	case scoped && len(c.Operator) == 0:
		return fmt.Errorf("role %s needs --operator", c.Role)
	case !scoped && c.Role != "issuer" && len(c.Operator) > 0:
		return fmt.Errorf("role %s is not limited to operators, so it takes no --operator", c.Role)
	}
	return nil
}

// ledgerID is how capsule-emit names a ledger: the hash of its resolved path.
func ledgerID(path string) (string, error) {
	absolute, err := filepath.Abs(path)
	if err == nil {
		absolute, err = filepath.EvalSymlinks(absolute)
	}
	digest := sha256.Sum256([]byte(absolute))
	return hex.EncodeToString(digest[:]), err
}
