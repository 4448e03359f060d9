package view

import (
	"embed"
	"fmt"
	"html/template"
	"strconv"

	"github.com/capsulelog/capsulelog/internal/inert"
)

// The longest field that a page shows, in characters: on its own, and in a list.
const (
	maxField = 600
	maxCell  = 80
)

// Stylesheet styles the templates of Templates.
//
//go:embed style.css
var Stylesheet string

//go:embed templates
var templateFiles embed.FS

// Templates returns a new set of the templates that the explorer and the
// offline report share. html/template deals with markup only, so a template
// must pass other people's text through text, cell or inert.
func Templates() *template.Template {
	return template.Must(template.New("").Funcs(template.FuncMap{
		"inert":    inert.Text,
		"text":     func(s string) string { return inert.Text(Clip(s, maxField)) },
		"cell":     func(s string) string { return inert.Text(Clip(s, maxCell)) },
		"count":    Count[int],
		"time":     Time,
		"status":   StatusText,
		"severity": SeverityTone,
	}).ParseFS(templateFiles, "templates/entry.html"))
}

// Count writes a number with commas between its thousands.
func Count[N int | uint64](n N) string {
	if n < 1000 {
		return strconv.Itoa(int(n))
	}
	return fmt.Sprintf("%s,%03d", Count(n/1000), n%1000)
}

// Plural writes a number with the noun that fits it.
func Plural[N int | uint64](n N, one, many string) string {
	if n == 1 {
		return "1 " + one
	}
	return Count(n) + " " + many
}
