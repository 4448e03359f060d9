package main

import (
	"os"
	"time"

	"github.com/schollz/progressbar/v3"
	"golang.org/x/term"
)

// progress shows a bar on a terminal, and elsewhere a line now and then.
type progress struct {
	bar     *progressbar.ProgressBar
	printed time.Time
}

func (p *progress) update(stage string, done, total uint64) {
	if !term.IsTerminal(int(os.Stderr.Fd())) {
		if p.printed.IsZero() {
			p.printed = time.Now()
		} else if time.Since(p.printed) > 2*time.Second {
			p.printed = time.Now()
			warn("%s: %d of %d", stage, done, total)
		}
		return
	}
	if p.bar == nil {
		p.bar = progressbar.NewOptions64(int64(total), progressbar.OptionSetWriter(os.Stderr), progressbar.OptionSetDescription(stage),
			progressbar.OptionShowCount(), progressbar.OptionShowIts(), progressbar.OptionThrottle(100*time.Millisecond), progressbar.OptionClearOnFinish())
	}
	if _ = p.bar.Set64(int64(done)); done == total {
		p.clear()
	}
}

// clear makes room for other output.
func (p *progress) clear() {
	if p.bar != nil {
		_ = p.bar.Clear()
		p.bar = nil
	}
}
