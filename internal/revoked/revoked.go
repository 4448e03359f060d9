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
// thumbprints, and the bytes of kids. Its errors give the file and the line,
// and do not quote the line, which may be a secret.
func Parse(file string, data []byte, known KeysByID) ([]string, error) {
	text := strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(string(data))
	p := &parser{text: text, known: known}
	for p.skipSpace(); p.offset < len(text); p.skipSpace() {
		if err := p.entry(); err != nil {
			return nil, fmt.Errorf("%s:%d: the line is not understood: %w", file, 1+strings.Count(text[:p.offset], "\n"), err)
		}
	}
	return p.names, nil
}

type parser struct {
	text   string
	offset int // of what is being read, and so of any fault
	known  KeysByID
	names  []string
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
	case strings.HasPrefix(line, "-----BEGIN "):
		return p.pemBlock()
	case strings.ContainsAny(line[:1], `{["`):
		return p.jsonValue()
	case !p.addName(strings.Trim(strings.TrimSuffix(name, ","), "'")):
		return errUnknownName
	}
	p.offset += len(line)
	return nil
}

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
	if block, _ := pem.Decode(text); block == nil || bytes.Count(text, []byte("-----BEGIN ")) > 1 {
		return errors.New("the PEM block that starts here is damaged")
	}
	if err := p.addPEM(text); err != nil {
		return err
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
