package index

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/capsulelog/capsulelog/internal/fixture"
	"github.com/capsulelog/capsulelog/log/sqldb"
)

func TestMain(m *testing.M) { os.Exit(fixture.Main(m)) }

func openDB(t *testing.T, database string) *sqldb.DB {
	db := fixture.Must(sqldb.Open(t.Context(), database, false))
	t.Cleanup(func() { fixture.Check(t, db.Close()) })
	return db
}

func commit(t *testing.T, db *sqldb.DB, ix *Index, records []*Record, inside func(View)) *Index {
	var batch *Batch
	fixture.Check(t, db.Write(t.Context(), func(tx *sqldb.Tx) error {
		batch = ix.Begin(tx, 0)
		for _, r := range records {
			batch.Add(r)
		}
		inside(batch.View)
		return batch.Write(t.Context())
	}))
	return fixture.Must(batch.Committed(t.Context(), db))
}

func randomKey(random *rand.Rand) Key {
	spread := []int{2, 10, 1000}[random.IntN(3)]
	return Kind('a' + spread%7).Key(fmt.Sprint(random.IntN(spread)))
}

func randomQuery(random *rand.Rand, size int) Query {
	q := Query{Newest: random.IntN(2) == 0}
	for range random.IntN(4) {
		var anyOf []Key
		for range 1 + random.IntN(2) {
			anyOf = append(anyOf, randomKey(random))
		}
		q.All = append(q.All, anyOf)
	}
	if random.IntN(2) == 0 {
		q.From, q.To = random.Uint64N(uint64(size)), random.Uint64N(uint64(size))
	}
	if random.IntN(2) == 0 {
		q.Since, q.Until = new(random.Int64N(200)-100), new(random.Int64N(200)-50)
	}
	return q
}

// slowScan is the obvious twin of Scan.
func slowScan(all []*Record, q Query) (positions []uint64) {
	for i, r := range all {
		closed := i > 0 && slices.ContainsFunc(all, func(other *Record) bool { return other.Closes == uint64(i) })
		match := uint64(i) >= q.From && (q.To == 0 || uint64(i) < q.To) && (q.Since == nil || *q.Since <= r.Time && r.Time < *q.Until) && (!q.Unclosed || !closed)
		for _, anyOf := range q.All {
			match = match && slices.ContainsFunc(anyOf, func(key Key) bool { return slices.Contains(r.Keys, key) })
		}
		if match {
			positions = append(positions, uint64(i))
		}
	}
	if q.Newest {
		slices.Reverse(positions)
	}
	return positions
}

func agree(t *testing.T, view View, all []*Record, q Query) {
	t.Helper()
	var got []uint64
	for r, err := range view.Scan(t.Context(), q) {
		fixture.Check(t, err)
		if want := all[r.Position]; !slices.Equal(r.Keys, want.Keys) || string(r.Note) != string(want.Note) || r.Time != want.Time {
			t.Fatalf("record %d came back as %+v, want %+v", r.Position, r, want)
		}
		got = append(got, r.Position)
	}
	if want := slowScan(all, q); !slices.Equal(got, want) {
		t.Fatalf("query %+v over %d records: got %v, want %v", q, len(all), got, want)
	}
}

func TestScanAgreesWithItsSlowTwin(t *testing.T) {
	fixture.EachDatabase(t, func(t *testing.T, database string) {
		const segmentSize = 40
		db, random := openDB(t, database), rand.New(rand.NewPCG(1, 2))
		ix, follower := New(segmentSize), New(segmentSize)
		var all []*Record
		for range 25 {
			records := make([]*Record, 1+random.IntN(30))
			for i := range records {
				r := &Record{Time: random.Int64N(200) - 100, Note: fmt.Append(nil, random.Int()), Closes: random.Uint64N(uint64(len(all)+1)) * random.Uint64N(2) / 2}
				for range random.IntN(6) {
					r.Keys = append(r.Keys, randomKey(random))
				}
				records[i] = r
			}
			before, earlier := ix, all
			all = append(all, records...)
			ix = commit(t, db, ix, records, func(inBatch View) { agree(t, inBatch, all, randomQuery(random, len(all))) })
			agree(t, before.View(db), earlier, Query{})
			if random.IntN(3) == 0 {
				follower = fixture.Must(follower.Sync(t.Context(), db, ix.Size()))
				agree(t, follower.View(db), all, Query{Unclosed: true})
			}
		}
		reopened := fixture.Must(New(segmentSize).Sync(t.Context(), db, ix.Size()))
		if len(ix.segments) < 5 || len(reopened.segments) != len(ix.segments) {
			t.Fatalf("%d segments, and %d after reopening", len(ix.segments), len(reopened.segments))
		}
		for i := range 60 {
			q := randomQuery(random, len(all))
			q.Unclosed = i%3 == 0
			agree(t, []*Index{ix, reopened}[i%2].View(db), all, q)
		}
	})
}

func TestLongValuesAreFoundAndKeptApart(t *testing.T) {
	db, long := openDB(t, t.TempDir()+"/index.db"), strings.Repeat("x", 1<<16)
	ix := commit(t, db, New(8), []*Record{{Keys: []Key{Kind('a').Key(long + "1")}}, {Keys: []Key{Kind('a').Key(long + "2")}}}, func(View) {})
	if r := fixture.Must(ix.View(db).Latest(t.Context(), Kind('a').Key(long+"1"))); r == nil || r.Position != 0 {
		t.Errorf("found %+v, want record 0", r)
	}
}

func TestDamageIsAnErrorAndNeverAnAbsence(t *testing.T) {
	for _, table := range []string{"index_records", "index_segments", "index_buckets"} {
		for _, damage := range []string{"UPDATE %s SET data = unhex('01' || substr(hex(data), 3) || '00')", "DELETE FROM %s WHERE position < 2048"} {
			db, key := openDB(t, t.TempDir()+"/index.db"), Kind('a').Key("first")
			ix := commit(t, db, New(2), []*Record{{Keys: []Key{key}}, {}}, func(View) {})
			ix = commit(t, db, ix, []*Record{{}, {}}, func(View) {})
			ix = commit(t, db, ix, []*Record{{}}, func(View) {})
			if table == "index_segments" {
				damage = strings.Replace(damage, "< 2048", "= 0", 1)
			}
			fixture.Check(t, db.Write(t.Context(), func(tx *sqldb.Tx) error { return tx.Exec(t.Context(), fmt.Sprintf(damage, table)) }))
			reopened, err := New(2).Sync(t.Context(), db, ix.Size())
			if err == nil {
				_, err = reopened.View(db).Latest(t.Context(), key)
			}
			if !errors.Is(err, sqldb.ErrCorrupt) {
				t.Errorf(damage+": got %v, want ErrCorrupt", table, err)
			}
		}
	}
}

func TestFilterNeverForgetsAndSeldomErrs(t *testing.T) {
	const keys = 100_000
	f, random := newFilter(keys), rand.New(rand.NewPCG(3, 4))
	for range keys {
		hash := random.Uint64()
		if f.add(hash); !f.mayHave(hash) {
			t.Fatalf("the filter forgot %x", hash)
		}
	}
	wrong := 0
	for range 10 * keys {
		if f.mayHave(random.Uint64()) {
			wrong++
		}
	}
	if wrong > 10*keys/2000 {
		t.Errorf("%d false positives in %d", wrong, 10*keys)
	}
}

// FuzzStoredRows feeds the index's decoders what a checksum would normally keep from them.
func FuzzStoredRows(f *testing.F) {
	f.Add((&Record{Time: -5, Closes: 300, Keys: []Key{"aone", "b"}, Note: []byte("note")}).encode())
	f.Fuzz(func(t *testing.T, data []byte) {
		r := decodeRecord(0, data)
		if again := decodeRecord(0, r.encode()); !slices.Equal(again.Keys, r.Keys) || again.Time != r.Time || again.Closes != r.Closes || string(again.Note) != string(r.Note) {
			t.Errorf("%+v came back as %+v", r, again)
		}
		if s, closes := decodeSegment(0, data); len(s.filter)+len(closes) > len(data) {
			t.Errorf("%d bytes decoded to more than that", len(data))
		}
	})
}
