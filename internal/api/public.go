package api

import (
	"bytes"
	"context"
	"errors"
	"net/http"

	"github.com/transparency-dev/tessera/api/layout"

	"github.com/capsulelog/capsulelog/internal/strictcbor"
	"github.com/capsulelog/capsulelog/log"
	"github.com/capsulelog/capsulelog/verify/keys"
	"github.com/capsulelog/capsulelog/wire"
)

// These routes need no credentials, and give away only hashes and the policy.

// lookUp answers from memory if it can. What is not there may have been
// committed by another server just now.
func (s *Server) lookUp(ctx context.Context, find func(*log.Snapshot) ([]byte, error)) ([]byte, error) {
	known := s.log.Snapshot()
	data, err := find(known)
	if !errors.Is(err, log.ErrNotFound) {
		return data, err
	}
	latest, refreshErr := s.log.Refresh(ctx)
	if refreshErr != nil {
		return nil, refreshErr
	} else if latest == known {
		return nil, err
	}
	return find(latest)
}

func (s *Server) getReceipt(w http.ResponseWriter, r *http.Request) error {
	id, err := entryID(r)
	var size uint64
	later := r.URL.RawQuery != "" && r.URL.Query().Has("size")
	if err == nil && later {
		size, err = s.sizeParameter(r, "size")
	}
	if err != nil {
		return err
	}
	ctx := r.Context()
	receipt, err := s.lookUp(ctx, func(snapshot *log.Snapshot) ([]byte, error) {
		position, err := snapshot.Position(ctx, id)
		if err != nil {
			return nil, err
		} else if !later {
			return snapshot.FirstReceipt(ctx, id, position)
		}
		head, err := snapshot.HeadAt(ctx, size)
		if err != nil {
			return nil, err
		}
		return snapshot.Receipt(ctx, id, position, head)
	})
	if errors.Is(err, log.ErrNotFound) && later {
		return problem(http.StatusNotFound, "the log has no head of size %d that covers this entry", size)
	} else if err == nil {
		reply(w, http.StatusOK, wire.TypeCOSE, receipt)
	}
	return err
}

func (s *Server) getConsistency(w http.ResponseWriter, r *http.Request) error {
	from, err := number(r, "from")
	if err != nil {
		return err
	}
	to, err := s.sizeParameter(r, "to")
	if err != nil {
		return err
	} else if from == 0 || from > to {
		return problem(http.StatusBadRequest, "from must be between 1 and %d", to)
	}
	receipt, err := s.lookUp(r.Context(), func(snapshot *log.Snapshot) ([]byte, error) {
		head, err := snapshot.HeadAt(r.Context(), to)
		if err != nil {
			return nil, err
		}
		return snapshot.ConsistencyReceipt(r.Context(), from, head)
	})
	if errors.Is(err, log.ErrNotFound) {
		return problem(http.StatusNotFound, "the log has no head of size %d", to)
	} else if err == nil {
		reply(w, http.StatusOK, wire.TypeCOSE, receipt)
	}
	return err
}

func (s *Server) getCheckpoint(w http.ResponseWriter, r *http.Request) error {
	checkpoint, err := s.log.Checkpoint(r.Context())
	if err == nil {
		w.Header().Set("Cache-Control", "no-cache")
		reply(w, http.StatusOK, typeText, checkpoint)
	}
	return err
}

func (s *Server) getTile(w http.ResponseWriter, r *http.Request) error {
	at, width, err := layout.ParseTileIndexPartial(r.PathValue("index"))
	var level uint64
	bundle, path := r.PathValue("level") == "entries", layout.EntriesPath(at, width)
	if err == nil && !bundle {
		level, err = layout.ParseTileLevel(r.PathValue("level"))
		path = layout.TilePath(level, at, width)
	}
	if err != nil || "/"+path != r.URL.Path {
		return problem(http.StatusBadRequest, "not the path of a tile")
	}
	tile, err := s.lookUp(r.Context(), func(snapshot *log.Snapshot) ([]byte, error) {
		if bundle {
			return snapshot.EntryBundle(r.Context(), at, width)
		}
		return snapshot.Tile(r.Context(), level, at, width)
	})
	if err == nil {
		w.Header().Set("Cache-Control", "public, max-age=31536000, immutable")
		reply(w, http.StatusOK, "application/octet-stream", tile)
	}
	return err
}

func (s *Server) getKeys(w http.ResponseWriter, _ *http.Request) error {
	reply(w, http.StatusOK, "application/cbor", strictcbor.Encode([]strictcbor.Raw{s.log.Key().COSEKey()}))
	return nil
}

func (s *Server) getKey(w http.ResponseWriter, r *http.Request) error {
	if kid, _ := keys.DecodeBase64(r.PathValue("kid")); !bytes.Equal(kid, s.log.Key().KeyID()) {
		p := problem(http.StatusNotFound, "the log has no key with this kid")
		p.Title = "No such key"
		return p
	}
	reply(w, http.StatusOK, "application/cbor", s.log.Key().COSEKey())
	return nil
}
