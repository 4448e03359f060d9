package api

import (
	"bytes"
	"context"
	"errors"
	"io"
	"math/bits"
	"net/http"
	"os"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/capsulelog/capsulelog/internal/fair"
	"github.com/capsulelog/capsulelog/register"
)

const (
	// evictionPause delays the 503 of an evicted upload. It keeps clients that
	// ignore Retry-After from spending the CPU on bodies that are thrown away.
	evictionPause = time.Second
	// An answer is written in pieces, so that the room sees its progress.
	writePiece = 64 << 10
)

// longAgo is a deadline that ends a blocked read or write at once.
var longAgo = time.Unix(1, 0)

// upload is a request's body in the room.
type upload struct {
	*fair.Hold
	w      http.ResponseWriter
	cancel context.CancelFunc
	// identify, if set, is shown the start of a large body, and reports whether that was enough to place it.
	identify func(start []byte) bool
}

// sizeClass is the party of an upload until its sender is known. Bodies of about
// one size compete with each other, so large ones cannot crowd out small ones.
func sizeClass(length int64) fair.Party {
	return fair.Party("uploads " + strconv.Itoa(bits.Len64(uint64(length))/2))
}

// startUpload also returns a context that ends if the upload is evicted.
func (l *limits) startUpload(w http.ResponseWriter, r *http.Request) (context.Context, upload) {
	ctx, cancel := context.WithCancel(r.Context())
	hold := l.room.Enter(sizeClass(r.ContentLength), func() {
		cancel()
		_ = http.NewResponseController(w).SetReadDeadline(longAgo) // fails only if the client has gone
	})
	return ctx, upload{Hold: hold, w: w, cancel: cancel}
}

// end leaves the room, and returns the error to answer with in place of err.
func (u upload) end(err error) error {
	u.cancel()
	if evicted := u.Leave(); !evicted {
		return err
	}
	u.w.Header().Set("Connection", "close") // it can be read no more
	if err == nil {
		return nil
	}
	time.Sleep(evictionPause)
	return fair.ErrBusy
}

// A large body arrives in chunks, which are used again. Growing a slice would leave
// garbage as fast as clients can send, and evicting it would too.
type chunk [16 << 10]byte

var spareChunks = sync.Pool{New: func() any { return new(chunk) }}

// read returns a request's body.
func (u upload) read(r *http.Request, limit int) ([]byte, error) {
	if r.ContentLength > int64(limit) {
		return nil, register.TooLarge(limit)
	}
	size := smallBody
	if r.ContentLength >= 0 {
		size = min(int(r.ContentLength)+1, size) // the spare byte lets a read see the end
	}
	start, ended, err := u.fill(make([]byte, size), r.Body)
	if err != nil || ended {
		return start, err
	}
	return u.readRest(start, r.Body, limit)
}

// readRest takes room as the bytes arrive, so a client cannot reserve memory by
// promising a large body.
func (u upload) readRest(start []byte, body io.Reader, limit int) ([]byte, error) {
	var chunks []*chunk
	defer func() {
		for _, c := range chunks {
			spareChunks.Put(c)
		}
	}()
	parts, size := [][]byte{start}, len(start)
	for nextLook := 0; ; {
		// At doubling sizes, so that the copies add up to little.
		if u.identify != nil && size >= nextLook {
			if nextLook = 2 * size; u.identify(bytes.Join(parts, nil)) {
				u.identify = nil
			}
		}
		if !u.Resize(size + len(chunk{})) {
			return nil, fair.ErrBusy
		}
		next := spareChunks.Get().(*chunk)
		chunks = append(chunks, next)
		part, ended, err := u.fill(next[:], body)
		if err != nil {
			return nil, err
		}
		parts, size = append(parts, part), size+len(part)
		if size > limit {
			return nil, register.TooLarge(limit)
		}
		if ended {
			return bytes.Join(parts, nil), nil
		}
	}
}

// fill reads until a buffer is full or the body ends.
func (u upload) fill(buffer []byte, body io.Reader) (filled []byte, ended bool, _ error) {
	for size := 0; size < len(buffer); {
		n, err := body.Read(buffer[size:])
		size += n
		switch {
		case errors.Is(err, io.EOF):
			return buffer[:size], true, nil
		case errors.Is(err, os.ErrDeadlineExceeded):
			return nil, false, problem(http.StatusRequestTimeout, "the body did not arrive in time")
		case err != nil:
			return nil, false, problem(http.StatusBadRequest, "the body could not be read")
		}
		u.Moved(n)
	}
	return buffer, false, nil
}

// deliver sends an answer, which is in the room for as long as that takes.
func (l *limits) deliver(w http.ResponseWriter, party fair.Party, status int, body []byte) error {
	if len(body) <= smallBody {
		w.WriteHeader(status)
		_, _ = w.Write(body) // a client that has gone needs no answer
		return nil
	}
	hold := l.room.Enter(party, func() {
		// Before it answers, net/http reads what the client still owes of a body.
		control := http.NewResponseController(w)
		_, _ = control.SetReadDeadline(longAgo), control.SetWriteDeadline(longAgo) // as in startUpload
	})
	defer hold.Leave()
	if !hold.Resize(cap(body)) {
		return fair.ErrBusy
	}
	w.WriteHeader(status)
	for piece := range slices.Chunk(body, writePiece) {
		if _, err := w.Write(piece); err != nil {
			break // the client has gone, or was evicted
		}
		hold.Moved(len(piece))
	}
	return nil
}
