package ingest

import (
	"encoding/json/jsontext"
	"encoding/json/v2"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/capsulelog/capsulelog/internal/files"
	"github.com/capsulelog/capsulelog/internal/input"
)

// queue holds the capsules that were read and are not in the log yet, as
// numbered files. A crash between any two steps leaves a capsule in the queue
// twice at worst, and the log answers a repeat with its first receipt.
type queue struct {
	folder string

	mu      sync.Mutex
	last    uint64
	waiting []queueFile // oldest first
	refused []queueFile
}

type queueFile struct {
	number uint64
	// reasons has each capsule's refusal, if this process has reported one.
	reasons []string
}

type queuedItem struct {
	File string `json:"file"`
	Line int    `json:"line"`
	Data []byte `json:"data"`
}

// anyName lets JSON hold a file's name, which need not be UTF-8.
var anyName = jsontext.AllowInvalidUTF8(true)

// openQueue finds everything waiting, so a start tries refused capsules again.
func openQueue(folder string) (*queue, error) {
	entries, err := os.ReadDir(folder)
	q := &queue{folder: folder}
	for _, entry := range entries {
		digits, isQueued := strings.CutSuffix(entry.Name(), ".queued")
		if number, err := strconv.ParseUint(digits, 10, 64); isQueued && err == nil {
			q.last, q.waiting = number, append(q.waiting, queueFile{number: number})
		}
	}
	return q, err
}

func (q *queue) path(number uint64) string {
	return filepath.Join(q.folder, fmt.Sprintf("%020d.queued", number))
}

func (q *queue) write(number uint64, items []input.Item) error {
	queued := make([]queuedItem, len(items))
	for i, item := range items {
		queued[i] = queuedItem(item)
	}
	data, err := json.Marshal(queued, anyName)
	if err != nil {
		return err
	}
	return files.Replace(q.path(number), data, 0o600, true)
}

// add returns once the items are durable.
func (q *queue) add(items []input.Item) error {
	if len(items) == 0 {
		return nil
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	q.last++
	if err := q.write(q.last, items); err != nil {
		return err
	}
	q.waiting = append(q.waiting, queueFile{number: q.last})
	return nil
}

// portion is the front of a queue, as work.
type portion struct {
	files []queueFile
	jobs  []*Job
}

// front returns the oldest waiting capsules. They stay until settle.
func (q *queue) front() (p portion, err error) {
	q.mu.Lock()
	waiting := q.waiting
	q.mu.Unlock()
	size := 0
	for _, file := range waiting {
		data, err := os.ReadFile(q.path(file.number))
		if err != nil {
			return p, err
		}
		var items []queuedItem
		if err := json.Unmarshal(data, &items, anyName); err != nil {
			return p, fmt.Errorf("%s is damaged; remove it, and register the ledger's files without --follow: %w", q.path(file.number), err)
		}
		for i, item := range items {
			job := &Job{Item: input.Item(item), Kind: input.Ledger}
			if i < len(file.reasons) {
				job.Again, job.lastReason = true, file.reasons[i]
			}
			p.jobs = append(p.jobs, job)
		}
		p.files = append(p.files, file)
		if size += len(data); size >= readAtOnce {
			break
		}
	}
	return p, nil
}

// settle takes an answered portion off the queue, and keeps what the log may yet admit.
func (q *queue) settle(p portion) error {
	var kept []input.Item
	var reasons []string
	for _, job := range p.jobs {
		if job.mayBeRetried() {
			kept, reasons = append(kept, job.Item), append(reasons, job.Err.Error())
		}
	}
	spent := p.files
	if kept != nil {
		if err := q.write(p.files[0].number, kept); err != nil {
			return err
		}
		spent = spent[1:]
	}
	for _, file := range spent {
		if err := os.Remove(q.path(file.number)); err != nil {
			return err
		}
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	q.waiting = q.waiting[len(p.files):]
	if kept != nil {
		q.refused = append(q.refused, queueFile{p.files[0].number, reasons})
	}
	return nil
}

// retry puts the refused capsules at the front, since they are the oldest.
func (q *queue) retry() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.waiting, q.refused = slices.Concat(q.refused, q.waiting), nil
}

// hasWaiting reports whether some capsule has had no answer yet.
func (q *queue) hasWaiting() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return slices.ContainsFunc(q.waiting, func(file queueFile) bool { return file.reasons == nil })
}
