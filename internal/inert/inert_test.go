package inert

import (
	"encoding/json/v2"
	"testing"
)

func TestText(t *testing.T) {
	t.Parallel()
	for input, want := range map[string]string{
		"naïve 注文 😀": "naïve 注文 😀", "\x1b[2J\r\n\x7f": `\u001b[2J\u000d\u000a\u007f`, "\u009b\xff": `\u009b\ufffd`,
		"a\u202eb\u2066\u200b\u2028": `a\u202eb\u2066\u200b\u2028`, "\U000E0041": `\udb40\udc41`,
	} {
		if got := Text(input); got != want {
			t.Errorf("Text(%q) = %q, want %q", input, got, want)
		}
	}
}

func TestLinesKeepsTheMeaningOfJSON(t *testing.T) {
	t.Parallel()
	const text = "\u202e\u009b\U000E0041"
	var got []string
	if err := json.Unmarshal([]byte(Lines("[\n\""+text+"\"]")), &got); err != nil || got[0] != text {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestCell(t *testing.T) {
	t.Parallel()
	for input, want := range map[string]string{
		"": "", "acme": "acme", "12ab": "12ab", "=1+1": "'=1+1", "\u00a0@x": "'\u00a0@x", "-1": "'-1", "＝1": "'＝1", "12e34": "'12e34", "\t=1": `\u0009=1`,
		"a;=1+1": "a;'=1+1", `a; "@x`: `a;' "@x`, "a;b;": "a;b;", "TRUE": "'TRUE", "50%": "'50%", "$5": "'$5", "(5)": "'(5)", "SEPT2": "'SEPT2", "1-Jan": "'1-Jan",
		"3 pm": "'3 pm", "#N/A": "'#N/A", "may": "may", "decision-1": "decision-1", "\u00a012": "'\u00a012", "2026-12-01T09:00:00Z": "2026-12-01T09:00:00Z",
	} {
		if got := Cell(input); got != want {
			t.Errorf("Cell(%q) = %q, want %q", input, got, want)
		}
	}
}
