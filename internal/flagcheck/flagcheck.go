// Package flagcheck refuses the command lines that kong accepts but that would
// quietly do less than they seem to ask: an empty value, which is usually an
// unset shell variable, and a second value that displaces the first.
//
// Struct tags make the exceptions:
//
//	empty:"ok"     the empty text is a value with a meaning of its own
//	empty:"unset"  an empty environment variable counts as no variable
//	repeat:"last"  the last value wins, as it does for any flag with a default
//	repeat:"no"    it does not, although the flag has a default
//	repeat:"add"   a list's values add to its environment variable's
package flagcheck

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/alecthomas/kong"
)

// Check looks at every flag of the command that was parsed, and completes the lists that add up.
func Check(command *kong.Context) error {
	for _, flag := range command.Flags() {
		if flag.IsBool() {
			continue
		}
		var err error
		if slices.ContainsFunc(command.Path, func(step *kong.Path) bool { return step.Flag == flag }) {
			err = cmp.Or(checkArguments(flag, Values(command.Args, flag.Name)), addEnvironment(flag))
		} else {
			err = checkEnvironment(flag)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// Values returns what a command line gives for a flag, as it was typed. It
// also works on a command line that does not parse.
func Values(arguments []string, name string) (values []string) {
	for i, argument := range arguments {
		if argument == "--" {
			break
		}
		if value, joined := strings.CutPrefix(argument, "--"+name+"="); joined {
			values = append(values, value)
		}
		if argument == "--"+name && i+1 < len(arguments) {
			values = append(values, arguments[i+1])
		}
	}
	return values
}

func checkArguments(flag *kong.Flag, values []string) error {
	for _, value := range values {
		if isEmpty(flag, value) {
			return fmt.Errorf("--%s has an empty value; give one, or leave the flag out", flag.Name)
		}
		if value != values[0] && !mayRepeat(flag) {
			return fmt.Errorf("--%s takes one value, but is given more than once", flag.Name)
		}
	}
	return nil
}

func checkEnvironment(flag *kong.Flag) error {
	if flag.Tag.Get("empty") == "unset" {
		return nil
	}
	for _, variable := range flag.Envs {
		if value, set := os.LookupEnv(variable); set && isEmpty(flag, value) {
			return fmt.Errorf("%s gives --%s an empty value; give one, or unset the variable", variable, flag.Name)
		}
	}
	return nil
}

// addEnvironment keeps a flag from displacing a demand that the environment makes.
func addEnvironment(flag *kong.Flag) error {
	if flag.Tag.Get("repeat") != "add" {
		return nil
	}
	if err := checkEnvironment(flag); err != nil {
		return err
	}
	for _, variable := range flag.Envs {
		if value, set := os.LookupEnv(variable); set {
			return flag.Parse(kong.ScanFromTokens(kong.Token{Type: kong.FlagValueToken, Value: value}), flag.Target)
		}
	}
	return nil
}

// isEmpty also finds an empty item in a list, where kong would drop the last one.
func isEmpty(flag *kong.Flag, value string) bool {
	if flag.Tag.Get("empty") == "ok" {
		return false
	}
	items := []string{value}
	if flag.IsSlice() && flag.Tag.Sep != -1 {
		items = strings.Split(value, string(flag.Tag.Sep))
	}
	return slices.ContainsFunc(items, func(item string) bool { return strings.TrimSpace(item) == "" })
}

// mayRepeat allows for settings, such as an address, that a wrapper script
// gives and its caller overrides.
func mayRepeat(flag *kong.Flag) bool {
	if flag.Tag.Has("repeat") {
		return flag.Tag.Get("repeat") != "no"
	}
	return flag.IsSlice() || flag.HasDefault
}
