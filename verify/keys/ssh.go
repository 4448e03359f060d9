package keys

import (
	"crypto/ed25519"
	"encoding/base64"
	"encoding/pem"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/crypto/ssh"
)

// sshKey matches a key's type with the start of its base64, or an RFC 4716 block.
var sshKey = regexp.MustCompile(`(^|\s)(ssh|ecdsa|sk)-\S+\s+AAAA|` + ssh2Begin)

// sshLimit matches the options under which a key is not simply trusted.
var sshLimit = regexp.MustCompile(`(?i)^(cert-authority$|expiry-time=)`)

const (
	ssh2Begin = "---- BEGIN SSH2 PUBLIC KEY ----"
	ssh2End   = "---- END SSH2 PUBLIC KEY ----"
)

var errDamagedSSH = errors.New("not an OpenSSH public key, or a damaged one")

// readSSH reads a .pub or authorized_keys file. The library
// gets one line at a time, since it passes over any that is damaged.
func (r *reader) readSSH(text []byte) error {
	lines := strings.Split(plainLines(text), "\n")
	for count := 1; len(lines) > 0; lines = lines[1:] {
		if lines[0] == "" || lines[0][0] == '#' {
			continue
		}
		r.part = fmt.Sprintf("key %d", count)
		count++
		key, _, options, _, err := ssh.ParseAuthorizedKey([]byte(lines[0]))
		if end := slices.Index(lines, ssh2End); lines[0] == ssh2Begin && end > 0 {
			key, err = parseSSH2(lines[1:end])
			lines = lines[end:]
		}
		switch {
		case err != nil:
			err = errDamagedSSH
		case slices.ContainsFunc(options, sshLimit.MatchString):
			err = errors.New("it has the option cert-authority or expiry-time, and neither can be honoured; give the bare key")
		default:
			err = r.addSSH(key)
		}
		if err != nil {
			return fmt.Errorf("%s: %w", r.part, err)
		}
	}
	return nil
}

// parseSSH2 reads the inside of what ssh-keygen -e writes: headers, which a
// backslash may continue, and then base64.
func parseSSH2(lines []string) (ssh.PublicKey, error) {
	for continued := false; len(lines) > 0 && (continued || strings.Contains(lines[0], ":")); lines = lines[1:] {
		continued = strings.HasSuffix(lines[0], `\`)
	}
	blob, err := base64.StdEncoding.DecodeString(strings.Join(lines, ""))
	if err != nil {
		return nil, err
	}
	return ssh.ParsePublicKey(blob)
}

func (r *reader) addSSH(key ssh.PublicKey) error {
	if certificate, ok := key.(*ssh.Certificate); ok {
		key = certificate.Key
	}
	plain, ok := key.(ssh.CryptoPublicKey)
	// A security key signs a wrapper of its own, never a statement's bytes.
	if !ok || strings.HasPrefix(key.Type(), "sk-") {
		return r.add(nil, unsupported(key.Type()))
	}
	return r.addPublic(plain.CryptoPublicKey())
}

func (r *reader) readSSHPrivate(block *pem.Block) error {
	key, err := ssh.ParseRawPrivateKey(pem.EncodeToMemory(block))
	if _, locked := errors.AsType[*ssh.PassphraseMissingError](err); locked {
		return fmt.Errorf("%w; take the passphrase off a copy with ssh-keygen -p", errEncrypted)
	}
	if err != nil {
		return errors.New("the OpenSSH key is damaged, or is none of Ed25519, ECDSA and RSA")
	}
	if pointer, ok := key.(*ed25519.PrivateKey); ok {
		key = *pointer
	}
	return r.addSecret(key)
}
