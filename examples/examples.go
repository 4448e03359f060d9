// Package examples holds the sample ledger, so that an installed logctl can print it.
package examples

import _ "embed"

// Ledger is four capsules: an order, a payment that was deferred and then
// approved, and a payment that was blocked.
//
//go:embed ledger.jsonl
var Ledger string
