package view

import (
	"io"

	"github.com/capsulelog/capsulelog/receipts"
	"github.com/capsulelog/capsulelog/verify"
)

type Named struct {
	Name   string
	Report *verify.Report
}

func WriteReport(io.Writer, []Named, []*receipts.LogKey, int) error { return nil }
