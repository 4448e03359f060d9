package main

import (
	"errors"
	"fmt"

	"github.com/capsulelog/capsulelog/internal/files"
	"github.com/capsulelog/capsulelog/receipts"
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

// readLogKeys reads a log's key, or all the keys of a set that it publishes.
func readLogKeys(path string) ([]*receipts.LogKey, error) {
	return files.Parse(path, func(data []byte) (logKeys []*receipts.LogKey, err error) {
		bundle, err := keys.ParseBundle(data)
		if err != nil || len(bundle.Certificates) > 0 { // a certificate's issuers are not the log
			key, err := receipts.ParseLogKey(data)
			return []*receipts.LogKey{key}, err
		}
		warnSkippedKeys(path, bundle)
		for _, key := range bundle.Keys {
			logKeys = append(logKeys, receipts.NewLogKey(key))
		}
		return logKeys, nil
	})
}

// parseEnrolledKey also takes a private key, since the SDK and openssl write no
// public file. Only the public half is kept. A private JWK is refused: its
// public file lies beside it, so its owner has handed over the wrong one.
func parseEnrolledKey(data []byte) (*keys.Public, error) {
	if _, err := keys.ParseJWK(data); errors.Is(err, keys.ErrPrivateMember) {
		return nil, err
	}
	return keys.ParsePublicHalf(data)
}

// parseRevokedKey takes either half of a key, and whatever its use, since it may be enrolled all the same.
func parseRevokedKey(data []byte) (*keys.Public, error) {
	key, err := keys.ParsePublicHalf(data)
	if err == nil {
		return key, nil
	}
	if all, unreadable := keys.ParseAll(data); unreadable == nil && len(all.Keys) == 1 {
		return all.Keys[0], nil
	}
	return nil, err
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
