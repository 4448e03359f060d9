package flagcheck

import (
	"strings"
	"testing"

	"github.com/alecthomas/kong"

	"github.com/capsulelog/capsulelog/internal/fixture"
)

func TestEmptyAndRepeatedValues(t *testing.T) {
	for _, c := range []struct {
		variable string // is set, and empty
		args     []string
		refused  string
	}{
		{"", []string{"--policy", "a", "--require", "a,b", "--require", "c", "--files", "a,", "--quiet", "x"}, ""},
		{"", []string{"--policy", ""}, "--policy has an empty value"},
		{"", []string{"--policy="}, "--policy has an empty value"},
		{"", []string{"--policy", " "}, "--policy has an empty value"},
		{"", []string{"--require", ""}, "--require has"},
		{"", []string{"--require", "a,"}, "--require has"},
		{"", []string{"--require", "a,,b"}, "--require has"},
		{"", []string{"--require", "", "--require", "a"}, "--require has"},
		{"", []string{"--files", "a", "--files", ""}, "--files has"},
		{"", []string{"--address", ""}, "--address has"},
		{"", []string{"--token", ""}, "--token has"},
		{"", []string{"--operator", ""}, ""},
		{"", []string{"--policy", "a", "--", "--policy="}, ""},
		{"", []string{"--policy", "a", "--policy=b"}, "--policy takes one value"},
		{"", []string{"--role", "a", "--role", "b"}, "--role takes one value"},
		{"", []string{"--policy", "a", "--policy", "a"}, ""},
		{"", []string{"--address", "a", "--address", "b", "--out", "a", "--out", "b"}, ""},
		{"T_POLICY", nil, "T_POLICY gives --policy an empty value"},
		{"T_REQUIRE", nil, "T_REQUIRE gives"},
		{"T_POLICY", []string{"--policy", "a"}, ""},
		{"T_OPERATOR", nil, ""},
		{"T_TOKEN", nil, ""},
	} {
		t.Run(c.variable+strings.Join(c.args, " "), func(t *testing.T) {
			if c.variable != "" {
				t.Setenv(c.variable, "")
			}
			var flags struct {
				Policy   string
				Require  []string
				Files    []string `sep:"none"`
				Address  string   `default:"here"`
				Role     string   `default:"issuer" repeat:"no"`
				Out      string   `repeat:"last"`
				Operator string   `empty:"ok"`
				Token    string   `empty:"unset"`
				Quiet    bool
				Rest     []string `arg:"" optional:""`
			}
			err := Check(fixture.Must(kong.Must(&flags, kong.DefaultEnvars("T")).Parse(c.args)))
			if (err == nil) != (c.refused == "") || err != nil && !strings.Contains(err.Error(), c.refused) {
				t.Errorf("got %v, want %q", err, c.refused)
			}
		})
	}
}
