package witness

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// Parse reads a policy. It departs from C2SP tlog-policy in two ways. It takes
// files as people save them: with a byte order mark, CRLF, no final newline or
// comments after a line's items. And it refuses policies that ask for no
// independent cosignature: "quorum none", and a log's key as a witness.
func Parse(data []byte) (*Policy, error) {
	p := parser{
		policy:    &Policy{byID: make(map[keyID]*key)},
		byPublic:  make(map[string]*key),
		byName:    make(map[string]*member),
		groupedOn: make(map[string]int),
	}
	text := strings.TrimPrefix(string(data), "\ufeff")
	for line := range strings.SplitSeq(text, "\n") {
		p.line++
		if err := p.parseLine(strings.TrimSuffix(line, "\r")); err != nil {
			return nil, fmt.Errorf("line %d: %w", p.line, err)
		}
	}
	if p.policy.quorum == nil {
		return nil, errors.New("the policy has no quorum line")
	}
	return p.policy, nil
}

// parser knows only the lines above the present one, so groups cannot form a cycle.
type parser struct {
	policy     *Policy
	line       int
	quorumLine int
	byPublic   map[string]*key
	byName     map[string]*member
	groupedOn  map[string]int // the line on which a name joined a group
}

func (p *parser) parseLine(line string) error {
	// A control character could make an editor show other lines than we read.
	if strings.ContainsFunc(line, func(r rune) bool { return (r < ' ' && r != '\t') || r == 0x7f }) {
		return errors.New("a policy cannot hold control characters")
	}
	// strings.Fields would split at Unicode spaces too, which belong to names.
	items := strings.FieldsFunc(line, func(r rune) bool { return r == ' ' || r == '\t' })
	comment := slices.IndexFunc(items, func(item string) bool { return item[0] == '#' })
	if comment >= 0 {
		items = items[:comment]
	}
	if len(items) == 0 {
		return nil
	}
	switch items[0] {
	case "log":
		return p.parseLog(items[1:])
	case "witness":
		return p.parseWitness(items[1:])
	case "group":
		return p.parseGroup(items[1:])
	case "quorum":
		return p.parseQuorum(items[1:])
	}
	// The word is not quoted, in case the file is a private key.
	return errors.New("unknown keyword; want log, witness, group or quorum")
}

func (p *parser) parseLog(items []string) error {
	if len(items) != 1 && len(items) != 2 {
		return errors.New("want: log KEY [URL]")
	}
	log, err := parseLogKey(items[0])
	if err != nil {
		return err
	}
	p.policy.logs = append(p.policy.logs, log)
	return p.addKey(log)
}

func (p *parser) parseWitness(items []string) error {
	if len(items) != 2 && len(items) != 3 {
		return errors.New("want: witness NAME KEY [URL]")
	}
	witness, err := parseWitnessKey(items[1])
	if err != nil {
		return err
	}
	if len(items) == 3 {
		witness.url = items[2]
	}
	if err := p.addKey(witness); err != nil {
		return err
	}
	p.policy.witnesses = append(p.policy.witnesses, witness)
	return p.define(items[0], &member{witness: witness})
}

func (p *parser) parseGroup(items []string) error {
	if len(items) < 3 {
		return errors.New("want: group NAME all|any|NUMBER MEMBER [MEMBER ...]")
	}
	memberNames := items[2:]
	threshold, err := parseThreshold(items[1], len(memberNames))
	if err != nil {
		return err
	}
	group := &member{threshold: threshold}
	for _, name := range memberNames {
		child, err := p.lookUp(name)
		if err != nil {
			return err
		}
		if line, grouped := p.groupedOn[name]; grouped {
			return fmt.Errorf("%q is already a member on line %d, and may count only once", name, line)
		}
		p.groupedOn[name] = p.line
		group.members = append(group.members, child)
	}
	return p.define(items[0], group)
}

func parseThreshold(text string, members int) (int, error) {
	switch text {
	case "any":
		return 1, nil
	case "all":
		return members, nil
	}
	threshold, err := strconv.ParseUint(text, 10, 31)
	if err != nil || int(threshold) > members {
		return 0, fmt.Errorf("the threshold is %q, want all, any or a number from 1 to %d", text, members)
	}
	if threshold == 0 {
		return 0, errors.New("a threshold of 0 is met with no cosignature at all")
	}
	return int(threshold), nil
}

func (p *parser) parseQuorum(items []string) error {
	if len(items) != 1 {
		return errors.New("want: quorum NAME")
	}
	if p.quorumLine != 0 {
		return fmt.Errorf("a policy has one quorum, and line %d has set it", p.quorumLine)
	}
	if items[0] == "none" {
		return errors.New(`"quorum none" is met with no cosignature at all; to do without witnesses, give no witness policy`)
	}
	quorum, err := p.lookUp(items[0])
	if err != nil {
		return err
	}
	p.policy.quorum, p.quorumLine = quorum, p.line
	return nil
}

// addKey refuses a key that is already listed in any form, as a log or as a witness.
func (p *parser) addKey(k *key) error {
	if first := p.byPublic[string(k.public)]; first != nil {
		return fmt.Errorf("the same public key is on line %d, and may be listed only once", first.line)
	}
	id := keyID{k.verifier.Name(), k.verifier.KeyHash()}
	if first := p.policy.byID[id]; first != nil {
		return fmt.Errorf("the key on line %d has the same name and id, so their signatures cannot be told apart", first.line)
	}
	k.line = p.line
	p.byPublic[string(k.public)] = k
	p.policy.byID[id] = k
	return nil
}

func (p *parser) define(name string, m *member) error {
	if name == "none" {
		return errors.New(`the name "none" is reserved`)
	}
	if p.byName[name] != nil {
		return fmt.Errorf("the name %q is already taken", name)
	}
	p.byName[name] = m
	return nil
}

func (p *parser) lookUp(name string) (*member, error) {
	m := p.byName[name]
	if m == nil {
		return nil, fmt.Errorf("no earlier line defines %q", name)
	}
	return m, nil
}
