package keys

import (
	"bytes"
	"crypto/x509"
	"encoding/asn1"
	"encoding/pem"
	"errors"
	"fmt"
	"strings"
)

const pemBegin = "-----BEGIN "

// readPEM gives pem.Decode one block at a time, since it passes over any that is damaged.
func (r *reader) readPEM(text []byte) error {
	for i, piece := range strings.Split(plainLines(text), pemBegin)[1:] {
		r.part = fmt.Sprintf("PEM block %d", i+1)
		block, _ := pem.Decode([]byte(pemBegin + piece))
		if block == nil && strings.Contains(piece, `\n`) {
			return errors.New(`the PEM is wrapped in a quoted string, with \n for its line breaks; decode it first`)
		}
		if block == nil {
			return fmt.Errorf("%s is damaged: it is cut short, or has lost its line breaks, or is not base64", r.part)
		}
		if err := r.readBlock(block); err != nil {
			return fmt.Errorf("%s (%.40q): %w", r.part, block.Type, err)
		}
	}
	return nil
}

// plainLines ends each line with LF, and drops the indentation of a key that was copied out of YAML.
func plainLines(text []byte) string {
	var plain []byte
	for line := range bytes.FieldsFuncSeq(text, func(r rune) bool { return r == '\n' || r == '\r' }) {
		plain = append(plain, bytes.TrimSpace(line)...)
		plain = append(plain, '\n')
	}
	return string(plain)
}

func (r *reader) readBlock(block *pem.Block) error {
	switch label := block.Type; {
	case strings.Contains(label, "ENCRYPTED"), strings.Contains(block.Headers["Proc-Type"], "ENCRYPTED"):
		return errEncryptedPKCS8
	case strings.Contains(label, "PRIVATE") && !r.allowSecrets:
		return errSecret
	case label == "OPENSSH PRIVATE KEY":
		return r.readSSHPrivate(block)
	case strings.HasSuffix(label, "PARAMETERS"): // openssl ecparam writes them before the key
		return nil
	case strings.HasSuffix(label, "CERTIFICATE"):
		return r.readCertificate(block.Bytes)
	}
	return r.readDER(block.Bytes)
}

// readCertificate leaves out the trust settings that openssl may put after a certificate.
func (r *reader) readCertificate(der []byte) error {
	var first asn1.RawValue
	if _, err := asn1.Unmarshal(der, &first); err != nil {
		return errUnknownDER
	}
	certificate, err := x509.ParseCertificate(first.FullBytes)
	if err != nil {
		return fmt.Errorf("the certificate cannot be read: %s", strings.TrimPrefix(err.Error(), "x509: "))
	}
	r.Certificates = append(r.Certificates, certificate)
	return nil
}
