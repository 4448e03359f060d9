// Package finding holds what every check reports.
package finding

import (
	"encoding/json/jsontext"
	"fmt"
	"slices"
)

// Check names the check that a finding belongs to. Class 1 uses the digits of
// its draft, or "" (null in JSON) where the draft gives no number.
type Check string

// The checks of a report.
const (
	Format        Check = "format"
	Signature     Check = "signature"
	Issuer        Check = "issuer"
	Class1        Check = "class1"
	Profile       Check = "profile"
	Producer      Check = "producer"
	Receipt       Check = "receipt"
	Time          Check = "time"
	Witnesses     Check = "witnesses"
	Provenance    Check = "provenance"
	PB1           Check = "pb1"
	PB2           Check = "pb2"
	PB3           Check = "pb3"
	PB4           Check = "pb4"
	MemoryReceipt Check = "memory_receipt"
	Memory        Check = "memory"
	Delegation    Check = "delegation"
	Policy        Check = "policy"
	LogStatement  Check = "log_statement"
	Outcome       Check = "outcome"
	Ledger        Check = "ledger"
	Trace         Check = "trace"
	Revocation    Check = "revocation"
	Fork          Check = "fork"
	Require       Check = "require"
)

// Group returns the check of a report that c counts towards.
func (c Check) Group() Check {
	if len(c) <= 1 {
		return Class1
	}
	return c
}

// MarshalJSON writes Class 1's checks as its test vectors do.
func (c Check) MarshalJSON() ([]byte, error) {
	if c == "" {
		return []byte("null"), nil
	} else if len(c) == 1 && "0" <= c && c <= "9" {
		return []byte(c), nil
	}
	return jsontext.AppendQuote(make([]byte, 0, len(c)+2), c)
}

// Severity says whether a finding fails its check. Only Error does.
type Severity string

// The severities.
const (
	Error   Severity = "error"
	Warning Severity = "warning"
	Info    Severity = "info"
)

// Finding is one thing that a check noticed.
type Finding struct {
	Check    Check    `json:"check"`
	Severity Severity `json:"severity"`
	Code     string   `json:"code"`
	Detail   string   `json:"detail"`
}

// Errorf returns a finding that fails its check.
func Errorf(check Check, code, format string, args ...any) *Finding {
	return &Finding{check, Error, code, fmt.Sprintf(format, args...)}
}

func (f *Finding) Error() string {
	return fmt.Sprintf("%s check failed: %s: %s", f.Check.Group(), f.Code, f.Detail)
}

// List holds findings in the order they were made.
type List []Finding

// Add appends a finding.
func (l *List) Add(check Check, severity Severity, code, format string, args ...any) {
	*l = append(*l, Finding{check, severity, code, fmt.Sprintf(format, args...)})
}

// Fail appends an error.
func (l *List) Fail(check Check, code, format string, args ...any) {
	l.Add(check, Error, code, format, args...)
}

// Warn appends a warning.
func (l *List) Warn(check Check, code, format string, args ...any) {
	l.Add(check, Warning, code, format, args...)
}

// Note appends an informational finding.
func (l *List) Note(check Check, code, format string, args ...any) {
	l.Add(check, Info, code, format, args...)
}

// Err returns the first error in the list as a *Finding, or nil.
func (l List) Err() error {
	if i := slices.IndexFunc(l, func(f Finding) bool { return f.Severity == Error }); i >= 0 {
		return &l[i]
	}
	return nil
}

// Has reports whether a finding has the given code.
func (l List) Has(code string) bool {
	return slices.ContainsFunc(l, func(f Finding) bool { return f.Code == code })
}
