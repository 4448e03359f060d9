package api

import (
	"bytes"
	"net/http"
	"runtime"
	"time"

	"github.com/capsulelog/capsulelog/internal/fair"
	"github.com/capsulelog/capsulelog/wire"
)

// A request is in one of two states. While the server waits for its client, or it
// waits in a queue, its bytes are in the room, from which it can be evicted.
// While the server works on it, it has a turn, and its client cannot delay it.
const (
	roomBytes = 48 << 20
	// A body or an answer this small is covered by its connection's share of memory.
	smallBody = 4 << 10
	// maxWait is how long a request waits behind its own party before it gets 503.
	maxWait = 3 * time.Second
)

// Each kind of turn has room for three full shares, so that the strangers and one
// tenant together cannot fill it.
const (
	shares = 3

	// A write weighs as much as its statements, or more if they are large.
	writeShare        = 2048
	bytesPerStatement = wire.MaxBatchBytes / writeShare

	// A read may hold megabytes of answer, and a page also parses what it shows in full.
	readShare = 6
	readWork  = 2
	pageWork  = 4

	// Public routes cannot tell their clients apart, so each route is a party.
	publicShare = 4
	lightWork   = 1
	heavyWork   = publicShare
)

type limits struct {
	room                             *fair.Room
	screening, writes, reads, public *fair.Turns
}

func newLimits() limits {
	turns := func(share int) *fair.Turns { return fair.NewTurns(shares*share, share, maxWait) }
	return limits{
		room:      fair.NewRoom(roomBytes),
		screening: turns(2 * runtime.GOMAXPROCS(0)),
		writes:    turns(writeShare),
		reads:     turns(readShare),
		public:    turns(publicShare),
	}
}

// forAnyone serves a public route that uses the database or much memory.
func (s *Server) forAnyone(weight int, h handler) handler {
	return func(w http.ResponseWriter, r *http.Request) error {
		return s.inTurn(w, r, s.limits.public, fair.Party(r.Pattern), weight, h)
	}
}

// inTurn runs h in one of a party's turns.
func (s *Server) inTurn(w http.ResponseWriter, r *http.Request, turns *fair.Turns, party fair.Party, weight int, h handler) error {
	attribute(r, party)
	end, err := turns.Take(r.Context(), party, weight)
	if err != nil {
		return err
	}
	return s.finishTurn(w, r, party, end, h)
}

// finishTurn has h write its answer to memory, and ends the turn before the
// client gets to decide how fast to read it.
func (s *Server) finishTurn(w http.ResponseWriter, r *http.Request, party fair.Party, end func(), h handler) error {
	answer := &draft{header: w.Header(), status: http.StatusOK}
	err := func() error {
		defer end()
		return h(answer, r)
	}()
	if err != nil {
		return err
	}
	return s.limits.deliver(w, party, answer.status, answer.body.Bytes())
}

// draft is an http.ResponseWriter that sends nothing.
type draft struct {
	header http.Header
	status int
	body   bytes.Buffer
}

func (d *draft) Header() http.Header         { return d.header }
func (d *draft) WriteHeader(status int)      { d.status = status }
func (d *draft) Write(p []byte) (int, error) { return d.body.Write(p) }
