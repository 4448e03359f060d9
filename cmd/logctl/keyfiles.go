package main

import (
	"bytes"
	"errors"
	"fmt"

	"github.com/capsulelog/capsulelog/internal/files"
	"github.com/capsulelog/capsulelog/verify/jcs"
	"github.com/capsulelog/capsulelog/verify/keys"
)

func warnSkippedKeys(path string, bundle *keys.Bundle) {
	for _, skipped := range bundle.Skipped {
		warn("%s: skipped %s", path, skipped)
	}
}

func readBundle(path string) (*keys.Bundle, error) {
	bundle, err := files.Parse(path, keys.ParseBundle)
	if err != nil {
		return nil, err
	}
	warnSkippedKeys(path, bundle)
	return bundle, nil
}

// readKey reads a file of one key with parse, and names the keys that it passes over.
func readKey(path string, parse func([]byte) (*keys.Public, error)) (*keys.Public, error) {
	return files.Parse(path, func(data []byte) (*keys.Public, error) {
		if bundle, err := keys.ParseBundle(data); err == nil {
			warnSkippedKeys(path, bundle)
		}
		return parse(data)
	})
}

// parseEnrolledKey also takes the private PEM that the SDK stores, since it
// writes no public file. Only the public half is kept.
func parseEnrolledKey(data []byte) (*keys.Public, error) {
	key, err := keys.ParsePublic(data)
	if errors.Is(err, keys.ErrPrivateMember) && bytes.Contains(data, []byte("-----BEGIN")) {
		signer, err := keys.ParseSigner(data)
		if err != nil {
			return nil, err
		}
		return signer.Public, nil
	}
	return key, err
}

// parseRevokedKey takes a JWK whatever its use, since it may be enrolled all the same.
func parseRevokedKey(data []byte) (*keys.Public, error) {
	if key, err := keys.ParseJWK(data); err == nil {
		return key, nil
	}
	return parseEnrolledKey(data)
}

// checkKeyUses refuses a JSON document that pins a JWK which is not for signatures.
func checkKeyUses(data []byte) error {
	document, _ := jcs.Parse(data) // the document's own parser reports its faults
	if document == nil {
		return nil
	}
	for pending := []jcs.Value{*document}; len(pending) > 0; pending = pending[1:] {
		value := &pending[0]
		if key, err := keys.FromJWK(value); err == nil {
			if err := keys.CheckUse(value); err != nil {
				return fmt.Errorf("key %v cannot be pinned: %w", key.Thumbprint, err)
			}
		}
		pending = append(pending, value.Items...)
	}
	return nil
}
