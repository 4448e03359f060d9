package main

import (
	"cmp"
	"crypto/ed25519"
	"encoding/hex"
	"encoding/json/jsontext"
	"errors"
	"net/url"
	"strings"
	"time"
)

type witnessDirectoryCommand struct{}

func (witnessDirectoryCommand) Help() string {
	return `The one row has the key of --log-key, and nothing is fetched. --url must be the agent's CAPSULE_WITNESS_URL, with its scrapi+ if it has that. The SDK takes only https here.

Example:

  logctl witness-directory --log-key log.vkey --url https://log.example > witnesses.json
  capsule-emit status --witness-directory witnesses.json capsule-ledger`
}

// witnessDirectory is capsule-emit's witnesses.json, which may have no other members.
type witnessDirectory struct {
	Version   string       `json:"directory_version"`
	Witnesses []witnessRow `json:"witnesses"`
}

type witnessRow struct {
	Name     string   `json:"name"`
	Binding  string   `json:"binding"`
	Endpoint string   `json:"endpoint"`
	KeyIDs   []string `json:"key_ids"` // raw Ed25519 keys, in hex
	Since    string   `json:"since"`   // the day that the row was made
}

func (witnessDirectoryCommand) Run(g *globals) error {
	logKeys, err := g.logKeys()
	if err != nil {
		return err
	}
	if len(logKeys) != 1 {
		return errors.New("this command takes one --log-key, the key for the SDK to trust")
	}
	key, ok := logKeys[0].Public.Key.(ed25519.PublicKey)
	if !ok {
		return errors.New("--log-key is no Ed25519 key, so it is not a capsulelog's")
	}
	binding := "cll"
	endpoint, scrapi := strings.CutPrefix(strings.TrimRight(g.URL, "/"), "scrapi+")
	if scrapi {
		binding = "scrapi"
	}
	address, err := url.Parse(endpoint)
	if err != nil || address.Scheme != "https" || address.Hostname() == "" {
		return errors.New("capsule-emit lists only https endpoints: serve the log with --tls-cert or behind a TLS proxy, and give that address as --url and as CAPSULE_WITNESS_URL")
	}
	if address.User != nil || strings.ContainsAny(endpoint, "?#") {
		return errors.New("--url: capsule-emit lists no endpoint with credentials, a query or a fragment")
	}
	row := witnessRow{
		Name: cmp.Or(logKeys[0].Origin, address.Host), Binding: binding, Endpoint: endpoint,
		KeyIDs: []string{hex.EncodeToString(key)}, Since: time.Now().UTC().Format(time.DateOnly),
	}
	directory := witnessDirectory{Version: "1", Witnesses: []witnessRow{row}}
	if g.JSON {
		return printJSON(g, directory)
	}
	return printJSON(g, directory, jsontext.WithIndent("  "))
}
