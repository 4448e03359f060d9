package flagcheck

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// privateKey matches PEM, a log's key, and a private JWK.
var privateKey = regexp.MustCompile(`PRIVATE KEY-----|PRIVATE\+KEY\+|(?s)\{.*"d"\s*:`)

// NoSecrets refuses a private key that is given in place of its file's path. It
// comes before parsing, since any later error would print the value.
func NoSecrets(arguments, environment []string) error {
	const advice = "holds a private key itself; put that in a file, and give the file's path"
	if slices.ContainsFunc(arguments, privateKey.MatchString) {
		return errors.New("an argument " + advice)
	}
	for _, variable := range environment {
		name, value, _ := strings.Cut(variable, "=")
		if strings.HasPrefix(name, "CAPSULELOG_") && privateKey.MatchString(value) {
			return fmt.Errorf("%s %s", name, advice)
		}
	}
	return nil
}
