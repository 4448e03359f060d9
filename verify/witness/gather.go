package witness

import (
	"bytes"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"

	"golang.org/x/mod/sumdb/note"
)

// maxSignatures is the most that note.Open reads.
const maxSignatures = 100

// Endpoint is where a log asks for one key's cosignature.
type Endpoint struct {
	URL      *url.URL // the prefix of add-checkpoint
	Verifier note.Verifier
}

func (e Endpoint) id() keyID { return keyID{e.Verifier.Name(), e.Verifier.KeyHash()} }

// Endpoints returns the witnesses that have URLs, whether or not the quorum
// counts them. It returns an error if a URL is unusable, or if those witnesses
// cannot meet the quorum. Only a log that gathers cosignatures needs URLs.
func (p *Policy) Endpoints() ([]Endpoint, error) {
	var endpoints []Endpoint
	var linesWithoutURL []string
	for _, witness := range p.witnesses {
		if witness.url == "" {
			linesWithoutURL = append(linesWithoutURL, fmt.Sprint("line ", witness.line))
			continue
		}
		prefix, err := url.Parse(witness.url)
		if err != nil || prefix.Hostname() == "" || (prefix.Scheme != "http" && prefix.Scheme != "https") {
			return nil, fmt.Errorf("line %d: a witness's URL must be like https://witness.example", witness.line)
		}
		endpoints = append(endpoints, Endpoint{prefix, witness.verifier})
	}
	if !p.MetBy(endpoints) {
		return nil, fmt.Errorf("the witnesses that have URLs cannot meet the quorum; there is no URL on %s", strings.Join(linesWithoutURL, ", "))
	}
	return endpoints, nil
}

// MetBy reports whether the cosignatures of these witnesses would meet the quorum.
func (p *Policy) MetBy(endpoints []Endpoint) bool {
	cosigned := make(map[*key]moment)
	for _, endpoint := range endpoints {
		cosigned[p.byID[endpoint.id()]] = undated
	}
	return p.quorum.cosignedAt(cosigned) != never
}

// HasCosigned reports whether a checkpoint has one witness's cosignature.
func (p *Policy) HasCosigned(endpoint Endpoint, checkpoint []byte) bool {
	at, ok := p.cosignatures(checkpoint)[p.byID[endpoint.id()]]
	return ok && at != never
}

// AddCosignatures returns a copy of a checkpoint with each line of answer that
// is a listed witness's cosignature on it, one for each witness. Every line is
// judged alone, so nothing that one witness sends can spoil the others' work.
func (p *Policy) AddCosignatures(checkpoint, answer []byte) []byte {
	parsed := parseNote(checkpoint)
	if parsed == nil {
		return checkpoint
	}
	// A witness gets one try, which bounds the work that an answer can cause.
	tried := make(map[*key]bool)
	for _, line := range parsed.UnverifiedSigs {
		tried[p.byID[keyID{line.Name, line.Hash}]] = true
	}
	room := maxSignatures - len(parsed.UnverifiedSigs)
	text, grown := []byte(parsed.Text), slices.Clone(checkpoint)
	for line := range bytes.Lines(answer) {
		alone := parseNote(slices.Concat(text, []byte("\n"), line))
		if alone == nil || room == 0 {
			continue
		}
		claimed := alone.UnverifiedSigs[0]
		signer := p.byID[keyID{claimed.Name, claimed.Hash}]
		if tried[signer] || !slices.Contains(p.witnesses, signer) {
			continue
		}
		tried[signer] = true
		signature := signatureBytes(claimed)
		if signer.verifier.Verify(text, signature) && timestamp(signature) != never {
			grown = append(grown, line...)
			room--
		}
	}
	return grown
}

// parseNote checks no signature. It returns nil for a malformed note.
func parseNote(data []byte) *note.Note {
	// Given keys, note.Open would check only the first line by each, and the
	// answer would depend on the order of the lines. Given none, it only parses.
	_, err := note.Open(data, nil)
	if parsed, ok := errors.AsType[*note.UnverifiedNoteError](err); ok {
		return parsed.Note
	}
	return nil
}
