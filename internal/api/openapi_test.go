package api

import (
	"encoding/json/jsontext"
	"encoding/json/v2"
	"maps"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/capsulelog/capsulelog/internal/fixture"
	"github.com/capsulelog/capsulelog/internal/search"
	"github.com/capsulelog/capsulelog/wire"
)

type describedParameter struct {
	Ref  string `json:"$ref"`
	Name string `json:"name"`
	In   string `json:"in"`
}

type description struct {
	Paths map[string]map[string]struct {
		Parameters []describedParameter      `json:"parameters"`
		Responses  map[string]jsontext.Value `json:"responses"`
	} `json:"paths"`
	Components map[string]map[string]struct {
		describedParameter
		Properties map[string]jsontext.Value `json:"properties"`
	} `json:"components"`
}

func readDescription(t *testing.T) (d description) {
	t.Helper()
	fixture.Check(t, json.Unmarshal(openAPI, &d))
	return d
}

func (d description) parameters(path, method, in string) (names []string) {
	for _, p := range d.Paths[path][method].Parameters {
		if name, shared := strings.CutPrefix(p.Ref, "#/components/parameters/"); shared {
			p = d.Components["parameters"][name].describedParameter
		}
		if p.In == in {
			names = append(names, p.Name)
		}
	}
	return names
}

func wantSameNames(t *testing.T, what string, described, actual []string) {
	t.Helper()
	slices.Sort(described)
	if slices.Sort(actual); !slices.Equal(described, actual) {
		t.Errorf("%s:\nopenapi.json has %q\nthe code has     %q", what, described, actual)
	}
}

func TestOpenAPIDescribesEveryRouteAndNoOther(t *testing.T) {
	t.Parallel()
	d := readDescription(t)
	var described, served []string
	for pattern := range new(Server).routes() {
		served = append(served, strings.Replace(pattern, "...}", "}", 1))
	}
	for path, operations := range d.Paths {
		var wildcards []string
		for _, match := range regexp.MustCompile(`\{(\w+)\}`).FindAllStringSubmatch(path, -1) {
			wildcards = append(wildcards, match[1])
		}
		for method, operation := range operations {
			described = append(described, strings.ToUpper(method)+" "+path)
			if wantSameNames(t, path, d.parameters(path, method, "path"), wildcards); len(operation.Responses) == 0 {
				t.Errorf("%s %s has no response", method, path)
			}
		}
	}
	wantSameNames(t, "routes", described, served)
	for _, ref := range regexp.MustCompile(`"#/components/(\w+)/(\w+)"`).FindAllStringSubmatch(string(openAPI), -1) {
		if _, ok := d.Components[ref[1]][ref[2]]; !ok {
			t.Errorf("%s is not defined", ref[0])
		}
	}
}

func TestOpenAPIDescribesSearch(t *testing.T) {
	t.Parallel()
	d := readDescription(t)
	wantSameNames(t, "parameters", d.parameters("/v1/entries", "get", "query"), search.Parameters())
	for _, answer := range []reflect.Type{reflect.TypeFor[wire.Page](), reflect.TypeFor[wire.Hit]()} {
		var members []string
		for _, field := range reflect.VisibleFields(answer) {
			if name, _, _ := strings.Cut(field.Tag.Get("json"), ","); name != "" {
				members = append(members, name)
			}
		}
		wantSameNames(t, answer.Name(), slices.Collect(maps.Keys(d.Components["schemas"][answer.Name()].Properties)), members)
	}
}
