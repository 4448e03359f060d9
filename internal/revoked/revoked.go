// Package revoked reads a list of keys to distrust. A line that revoked nothing
// would leave a stolen key trusted, so whatever is not understood is an error.
package revoked

import (
	"bytes"
	"encoding/json/jsontext"
	"encoding/pem"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"github.com/capsulelog/capsulelog/verify/jcs"
	"github.com/capsulelog/capsulelog/verify/keys"
)

// KeysByID returns the keys that the command knows under a kid.
type KeysByID func(kid string) []*keys.Public

// Parse returns what a list names, as verify.Trust.Revoke takes it: base64url
// thumbprints, and the bytes of kids. It skips the members of a key set that can
// sign no statement. Its errors give the file and the line, and do not quote
// the line, which may be a secret.
func Parse(file string, data []byte, known KeysByID) (names, skipped []string, err error) {
	p := &parser{text: strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(string(data)), known: known}
	if keys.IsBinary(data) {
		if err := p.addKeys(data); err != nil {
			return nil, nil, fmt.Errorf("%s: %w", file, err)
		}
		return p.names, p.skipped, nil
	}
	for p.skipSpace(); p.offset < len(p.text); p.skipSpace() {
		if err := p.entry(); err != nil {
			return nil, nil, fmt.Errorf("%s:%d: the line is not understood: %w", file, 1+strings.Count(p.text[:p.offset], "\n"), err)
		}
	}
	return p.names, p.skipped, nil
}

type parser struct {
	text   string
	offset int // of what is being read, and so of any fault
	known  KeysByID

	names, skipped []string
}

// skipSpace also skips the byte-order marks of files that were joined.
func (p *parser) skipSpace() {
	rest := strings.TrimLeftFunc(p.text[p.offset:], func(r rune) bool { return unicode.IsSpace(r) || r == '\uFEFF' })
	p.offset = len(p.text) - len(rest)
}

// entry reads a line, or a JSON value or PEM block of any number of lines.
func (p *parser) entry() error {
	line, _, _ := strings.Cut(p.text[p.offset:], "\n")
	name := p.withoutComment(line)
	switch {
	case name == "":
	case len(p.known(name)) > 0: // a kid is any text, even one that looks like JSON
		p.addName(name)
	case preamble.MatchString(p.text[p.offset:]):
		p.offset += len(preamble.FindString(p.text[p.offset:])) - len(pemBegin)
		return nil
	case strings.HasPrefix(line, pemBegin):
		return p.pemBlock()
	case strings.HasPrefix(line, "---- BEGIN SSH2 "):
		line = ssh2Block.FindString(p.text[p.offset:])
		if err := p.addKeys([]byte(line)); err != nil {
			return err
		}
	case strings.ContainsAny(line[:1], `{["`):
		return p.jsonValue()
	case !p.addName(strings.Trim(strings.TrimSuffix(name, ","), "'")):
		if err := p.addKeyLine(name); err != nil {
			return err
		}
	}
	p.offset += len(line)
	return nil
}

const pemBegin = "-----BEGIN "

var (
	// preamble is the description that openssl may write above a PEM block.
	preamble = regexp.MustCompile(`^((Bag Attributes|Key Attributes|subject=|issuer=|Certificate:).*\n(    .*\n|\n)*)+` + pemBegin)
	// ssh2Block is what ssh-keygen -e writes, or all that is left if its end is missing.
	ssh2Block = regexp.MustCompile(`(?s)^.*?(---- END SSH2 PUBLIC KEY ----|$)`)
)

// commentStart leaves alone the # in a kid such as did:web:example.com#2.
var commentStart = regexp.MustCompile(`(^|\s)#`)

// withoutComment cuts off a comment, unless that would cut a known kid.
func (p *parser) withoutComment(line string) string {
	name := strings.TrimSpace(line)
	for _, comment := range slices.Backward(commentStart.FindAllStringIndex(line, -1)) {
		if len(p.known(name)) > 0 {
			break
		}
		name = strings.TrimSpace(line[:comment[0]])
	}
	return name
}

// pemBlock gives pem.Decode one block, since it passes over any that is damaged.
func (p *parser) pemBlock() error {
	var text []byte
	length := 0
	for line := range strings.Lines(p.text[p.offset:]) {
		length += len(line)
		line, _, _ = strings.Cut(line, "#")
		line = strings.TrimSpace(line)
		text = append(text, line+"\n"...)
		if strings.HasPrefix(line, "-----END ") {
			break
		}
	}
	block, _ := pem.Decode(text)
	if block == nil || bytes.Count(text, []byte(pemBegin)) > 1 {
		return errors.New("the PEM block that starts here is damaged")
	}
	if block.Type != "EC PARAMETERS" { // openssl ecparam writes them before the key
		if err := p.addKeys(text); err != nil {
			return err
		}
	}
	p.offset += length
	return nil
}

// jsonValue reads an array one element at a time, to know the line of a fault.
func (p *parser) jsonValue() error {
	start := p.offset
	decoder := jsontext.NewDecoder(strings.NewReader(p.text[start:]))
	isArray := decoder.PeekKind() == '['
	if isArray {
		_, _ = decoder.ReadToken() // it was just seen
	}
	for more := true; more && decoder.PeekKind() != ']'; more = isArray {
		raw, err := decoder.ReadValue()
		if err != nil {
			return errInvalidJSON
		}
		p.offset = start + int(decoder.InputOffset()) - len(raw)
		value, err := jcs.Parse(raw)
		if err != nil {
			return errInvalidJSON
		}
		if err := p.addJSON(value); err != nil {
			return err
		}
	}
	if isArray {
		if _, err := decoder.ReadToken(); err != nil {
			return errInvalidJSON
		}
	}
	p.offset = start + int(decoder.InputOffset())
	if strings.HasPrefix(p.text[p.offset:], ",") { // as when it was copied out of an array
		p.offset++
	}
	return nil
}
