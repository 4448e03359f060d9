package jcs_test

import (
	"encoding/json/v2"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/capsulelog/capsulelog/internal/fixture"
	"github.com/capsulelog/capsulelog/verify/jcs"
)

func canonical(input string) (string, error) {
	v, err := jcs.Parse([]byte(input))
	if err != nil {
		return "", err
	}
	data, err := v.Canonical()
	return string(data), err
}

func TestCanonicalForm(t *testing.T) {
	t.Parallel()
	for input, want := range map[string]string{
		`{"\uff01":1, "\ud83d\ude00":2, "b":3, "":4}`:  "{\"\":4,\"b\":3,\"\U0001F600\":2,\"\uff01\":1}",
		`"\u003c\u0026\u2028\u007f\/"`:                 "\"<&\u2028\x7f/\"",
		`"\u0008\u0009\u000A\u000C\u000D\u001F\"\\"`:   `"\b\t\n\f\r\u001f\"\\"`,
		`{"\u00e9":1,"e\u0301":2}`:                     "{\"e\u0301\":2,\"\u00e9\":1}",
		`[-0, -0.0, 1.0, 1e21, 1E-7, 0.000001, 12e-1]`: `[0,0,1,1e+21,1e-7,0.000001,1.2]`,
		`[9007199254740991, null, {}, []]`:             `[9007199254740991,null,{},[]]`,
	} {
		if got, err := canonical(input); got != want {
			t.Errorf("%s: got %s, %v; want %s", input, got, err, want)
		}
	}
}

func TestNothingIsRepaired(t *testing.T) {
	t.Parallel()
	for _, input := range []string{
		`{"a":1,"a":1}`, `[{"a":1,"b":2,"\u0061":3}]`, `"\ud800"`, `{"\udc00":1}`, "\"\xff\"", "\"\xed\xa0\x80\"", "\"\n\"",
		`1e400`, `9007199254740993`, `-9007199254740992`, `NaN`, `Infinity`, `01`, `{1:2}`, `[1,]`, `{"a":`, `{} {}`, ``, "\ufeff{}",
	} {
		if got, err := canonical(input); err == nil {
			t.Errorf("%q became %s", input, got)
		}
	}
}

func TestLookupsAreExact(t *testing.T) {
	t.Parallel()
	v := fixture.Must(jcs.Parse([]byte(`{"Signature":"s","float":1.0,"bool":true,"text":"1"}`)))
	if v.Get("signature") != nil || v.Get("Signature").Str() != "s" || v.Get("absent").Get("inner").IsSet() {
		t.Error("a lookup matched another name")
	}
	for _, name := range []string{"float", "bool", "text", "absent"} {
		if _, ok := v.Get(name).Int(); ok {
			t.Errorf("%s passes for an integer", name)
		}
	}
}

func TestDepthLimit(t *testing.T) {
	t.Parallel()
	for depth, want := range map[int]error{jcs.MaxDepth: nil, jcs.MaxDepth + 1: jcs.ErrTooDeep, 500_000: jcs.ErrTooDeep} {
		if _, err := canonical(strings.Repeat("[", depth) + strings.Repeat("]", depth)); !errors.Is(err, want) {
			t.Errorf("depth %d: %v", depth, err)
		}
	}
}

func randomValue(rng *rand.Rand, depth int) any {
	text := func() (s string) {
		runes := []rune("ab\"\\\x00\n\x7f<é\u2028\ud7ff\ue000\uffff\U00010000\U0001F600")
		for range rng.IntN(4) {
			s += string(runes[rng.IntN(len(runes))])
		}
		return s
	}
	switch rng.IntN(3 + depth) {
	case 0:
		return text()
	case 1:
		return rng.NormFloat64() * math.Pow10(rng.IntN(60)-30)
	case 2:
		return []any{nil, true, rng.Int64N(jcs.MaxSafeInteger)}[rng.IntN(3)]
	case 3:
		return []any{randomValue(rng, depth-1), randomValue(rng, depth-1)}
	}
	object := fixture.Object{}
	for range rng.IntN(6) {
		object[text()] = randomValue(rng, depth-1)
	}
	return object
}

func TestRandomDocumentsAgreeWithJSONText(t *testing.T) {
	t.Parallel()
	rng := rand.New(rand.NewPCG(1, 1))
	for range 3000 {
		data := fixture.Must(json.Marshal(randomValue(rng, 5), json.Deterministic(true)))
		agreesWithJSONText(t, data)
		data[rng.IntN(len(data))] = byte(rng.IntN(256))
		agreesWithJSONText(t, data)
	}
}

func TestLongContainers(t *testing.T) {
	t.Parallel()
	for _, size := range []int{511, 512, 513, 1024, 1500} {
		members, elements := map[string][]int{}, make([]int, size)
		for i := range elements {
			members[fmt.Sprint(i)], elements[i] = nil, i
		}
		members["7"] = elements
		data := fixture.Must(json.Marshal(members))
		agreesWithJSONText(t, data)
		if _, err := canonical(`{"0":1,` + string(data[1:])); err == nil {
			t.Errorf("a name was repeated among %d", size)
		}
	}
}

func TestVectors(t *testing.T) {
	t.Parallel()
	inputs := fixture.Must(filepath.Glob(filepath.Join(fixture.Vectors(t, "jcs", "input"), "*.json")))
	if len(inputs) == 0 {
		t.Fatal("no vectors")
	}
	for _, path := range inputs {
		want := fixture.Must(os.ReadFile(fixture.Vectors(t, "jcs", "output", filepath.Base(path))))
		if got, err := canonical(string(fixture.Must(os.ReadFile(path)))); got != string(want) {
			t.Errorf("%s: got %s, %v; want %s", path, got, err, want)
		}
	}
}

func TestMarshalCoercesNothing(t *testing.T) {
	t.Parallel()
	if got, err := jcs.Marshal(fixture.Object{"b": []any{nil, 1}, "a": map[string]int{"x": 1}}); string(got) != `{"a":{"x":1},"b":[null,1]}` {
		t.Errorf("got %s, %v", got, err)
	}
	for _, v := range []any{map[int]string{1: "a"}, []any{map[any]int{1: 1}}, math.NaN(), math.Inf(1), "\xff", int64(1) << 53} {
		if got, err := jcs.Marshal(v); err == nil {
			t.Errorf("%v became %s", v, got)
		}
	}
}
