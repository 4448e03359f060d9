package client

import (
	"cmp"
	"context"
	"encoding/json/v2"
	"fmt"
	"maps"
	"math"
	"net/url"
	"slices"
	"strconv"

	"github.com/capsulelog/capsulelog/internal/parallel"
	"github.com/capsulelog/capsulelog/verify"
	"github.com/capsulelog/capsulelog/wire"
)

// Hit is a search result that was seen to match the search. Its fields come from
// its verified statement and receipt; only Open, OtherSigners and Findings are the log's word.
type Hit struct {
	wire.Hit
	Report *verify.Report `json:"-"`
}

// Search returns one page of results, and the cursor of the next, which is
// empty after the last. The parameters are those of GET /v1/entries.
func (c *Client) Search(ctx context.Context, parameters url.Values, cursor string) (hits []Hit, next string, err error) {
	page, err := c.page(ctx, parameters, cursor)
	if err == nil {
		hits, err = c.checkHits(ctx, newQuestion(parameters, cmp.Or(cursor, parameters.Get("cursor"))), page.Entries)
	}
	if err != nil {
		return nil, "", err
	}
	return hits, page.Next, nil
}

// SearchAll passes page after page to use, and fetches each while it verifies
// the one before. If a limit above 0 stops it, it returns the cursor of the rest.
func (c *Client) SearchAll(ctx context.Context, parameters url.Values, cursor string, limit int, use func([]Hit) error) (next string, err error) {
	query := url.Values{}
	maps.Copy(query, parameters)
	if limit <= 0 {
		limit = math.MaxInt
	}
	asked := newQuestion(parameters, cmp.Or(cursor, parameters.Get("cursor")))
	err = parallel.Pipe(ctx, func(ctx context.Context, send func([]wire.Hit) error) error {
		for {
			query.Set("limit", strconv.Itoa(min(limit, wire.MaxBatch)))
			page, err := c.page(ctx, query, cursor)
			if err != nil {
				return err
			} else if cursor, limit = page.Next, limit-len(page.Entries); len(page.Entries) == 0 {
				cursor = ""
			}
			if err := send(page.Entries); err != nil || cursor == "" || limit <= 0 {
				return err
			}
		}
	}, func(claimed []wire.Hit) error {
		hits, err := c.checkHits(ctx, asked, claimed)
		if err != nil {
			return err
		}
		return use(hits)
	})
	if err != nil {
		return "", err
	}
	return cursor, nil
}

func (c *Client) page(ctx context.Context, parameters url.Values, cursor string) (page wire.Page, err error) {
	query := url.Values{}
	if maps.Copy(query, parameters); cursor != "" {
		query.Set("cursor", cursor)
	}
	answer, err := c.call(ctx, request{path: "/v1/entries?" + query.Encode(), asReader: true})
	if err != nil {
		return page, err
	} else if err := json.Unmarshal(answer, &page); err != nil {
		return page, fmt.Errorf("the search result is malformed: %w", err)
	}
	if limit, err := strconv.Atoi(query.Get("limit")); err == nil && len(page.Entries) > limit {
		return page, fmt.Errorf("%w: it has more than the %d entries that were asked for", ErrUnverified, limit)
	}
	return page, nil
}

// verifierFor fetches the log's clock statements if it says that they bear on a hit.
func (c *Client) verifierFor(ctx context.Context, claimed []wire.Hit) (*verify.Verifier, error) {
	if !slices.ContainsFunc(claimed, func(hit wire.Hit) bool { return hit.Disputed }) {
		return c.verifier(), nil
	}
	said, err := c.ClockStatements(ctx)
	if err != nil {
		return nil, err
	}
	return c.verifierWith(ctx, said)
}

func (c *Client) checkHits(ctx context.Context, asked *question, claimed []wire.Hit) ([]Hit, error) {
	v, err := c.verifierFor(ctx, claimed)
	if err != nil {
		return nil, err
	}
	hits, err := parallel.Map(claimed, func(hit wire.Hit) (Hit, error) {
		r, err := checkWith(ctx, v, hit.Statement)
		if err != nil {
			return Hit{}, fmt.Errorf("entry %d: %w", hit.Index, err)
		}
		hit.Index, hit.EntryID, hit.LoggedAt, hit.Summary = r.Log.Index, r.EntryID, r.Log.Time, r.Content.Summary(r.Statement)
		hit.Times = verify.TimesOf(&hit.Fields, hit.LoggedAt)
		if !r.Log.DisputedTime.IsZero() {
			hit.Times = verify.DisputedTimesOf(&hit.Fields, r.Log.DisputedTime, hit.LoggedAt)
		}
		hit.Open = hit.Open && hit.IsOpen()
		return Hit{hit, r}, nil
	})
	if err != nil || len(hits) == 0 {
		return hits, err
	}
	// Only the capsule itself names its nearest ancestor.
	if id := asked.parameters.Get("ancestors_of"); id != "" && asked.unbroken && asked.last == nil {
		start, _, err := c.Search(ctx, url.Values{"capsule_id": {id}}, "")
		if err != nil {
			return nil, err
		}
		if len(start) == 0 {
			return nil, fmt.Errorf("%w: it lists ancestors of a capsule that it does not show", ErrUnverified)
		}
		asked.last = &start[0]
	}
	for i := range hits {
		if err := asked.check(&hits[i]); err != nil {
			return nil, err
		}
	}
	var listed []Hit
	for _, hit := range hits {
		if !asked.repeats(hit) {
			listed = append(listed, hit)
		}
	}
	return listed, nil
}
