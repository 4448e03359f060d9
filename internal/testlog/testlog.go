// Package testlog runs a real log, with its API, inside a test.
package testlog

import (
	"bytes"
	"errors"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/capsulelog/capsulelog/client"
	"github.com/capsulelog/capsulelog/internal/api"
	"github.com/capsulelog/capsulelog/internal/datadir"
	"github.com/capsulelog/capsulelog/internal/files"
	"github.com/capsulelog/capsulelog/internal/fixture"
	"github.com/capsulelog/capsulelog/internal/web"
	"github.com/capsulelog/capsulelog/log"
	"github.com/capsulelog/capsulelog/receipts"
	"github.com/capsulelog/capsulelog/register"
	"github.com/capsulelog/capsulelog/verify/keys"
	"github.com/capsulelog/capsulelog/verify/policy"
	"github.com/capsulelog/capsulelog/verify/statement"
	"github.com/capsulelog/capsulelog/wire"
)

// Log is a running log and its admin.
type Log struct {
	*register.Registrar
	Folder datadir.Folder
	URL    string
	Key    *receipts.LogKey
	Admin  *keys.Signer
	// Stop may be called early; the end of the test does it anyway.
	Stop func()

	t testing.TB
}

// Start makes a new log in a database, or in SQLite if that is "". Its index
// segments are tiny, so that every test also exercises sealed ones.
func Start(t testing.TB, database string) *Log {
	t.Helper()
	return Open(t, datadir.Folder{Dir: t.TempDir(), Database: database, Config: log.Config{SegmentSize: 8}})
}

// Open serves the log in a folder, making one if there is none.
func Open(t testing.TB, folder datadir.Folder) *Log {
	t.Helper()
	folder.Config.Logger = logger
	registrar, _, err := folder.Open(t.Context())
	fixture.Check(t, err)
	return serve(t, folder, registrar)
}

// StartUnderRules1 makes a log that admits by the first rules, until Open opens its folder.
func StartUnderRules1(t testing.TB, database string) *Log {
	t.Helper()
	folder := datadir.Folder{Dir: t.TempDir(), Database: database, Config: log.Config{SegmentSize: 8, Logger: logger}}
	private, admin := fixture.Must(receipts.GenerateKey("old.example")), fixture.Key()
	fixture.Check(t, files.Create(folder.Path(datadir.PrivateKey), private, 0o600))
	fixture.Check(t, files.Create(folder.Path(datadir.AdminKey), fixture.Must(admin.PrivateJWK()), 0o600))
	config := folder.Config
	config.Signer = fixture.Must(receipts.ParseSigner(private))
	config.Database, config.GuardFile, config.Key = folder.Source(), folder.Path(datadir.Guard), config.Signer.Key
	registrar := register.New(fixture.Must(log.Open(t.Context(), config)))
	first := policy.Document{Rules: policy.Rules1, Origin: config.Key.Origin, Admins: []*keys.Public{admin.Public}}
	fixture.Check(t, registrar.Register(t.Context(), fixture.Must(first.Sign(admin)).Encode())[0].Err)
	return serve(t, folder, registrar)
}

// StartAt makes a log whose clock stands at a time, until the test sets another.
func StartAt(t testing.TB, database string, start time.Time) (l *Log, setClock func(time.Time)) {
	t.Helper()
	var now atomic.Pointer[time.Time]
	now.Store(&start)
	config := log.Config{SegmentSize: 8, Now: func() time.Time { return *now.Load() }}
	return Open(t, datadir.Folder{Dir: t.TempDir(), Database: database, Config: config}), func(at time.Time) { now.Store(&at) }
}

var logger = slog.New(slog.DiscardHandler)

func serve(t testing.TB, folder datadir.Folder, registrar *register.Registrar) *Log {
	server := httptest.NewServer(api.New(registrar, web.New(registrar, logger), logger))
	l := &Log{Registrar: registrar, Folder: folder, URL: server.URL, Key: registrar.Log.Key(), t: t}
	l.Admin, _ = files.Parse(folder.Path(datadir.AdminKey), keys.ParseSigner) // a second server has none
	l.Stop = sync.OnceFunc(func() {
		server.Close()
		fixture.Check(t, registrar.Log.Close())
	})
	t.Cleanup(l.Stop)
	return l
}

// Client returns a client that reads with a key, which may be nil, and never retries.
func (l *Log) Client(reader *keys.Signer) *client.Client {
	c := fixture.Must(client.New(l.URL, l.Key))
	c.Reader, c.Patience = reader, 0
	return c
}

// Edit changes the policy.
func (l *Log) Edit(edit func(*policy.Document)) {
	l.t.Helper()
	if code := l.EditRefusal(edit); code != "" {
		l.t.Fatalf("the policy was refused: %s", code)
	}
}

// Enroll makes a new issuer with a grant. Without patterns, it may use any iss.
func (l *Log) Enroll(grant policy.Issuer) *client.Issuer {
	l.t.Helper()
	signer := fixture.Key()
	if grant.Key = signer.Public; grant.Patterns == nil {
		grant.Patterns = []string{"*"}
	}
	l.Edit(func(d *policy.Document) { d.AddIssuer(grant) })
	return &client.Issuer{Signer: signer}
}

// Issuer enrols a new issuer for some operators.
func (l *Log) Issuer(operators ...string) *client.Issuer {
	l.t.Helper()
	return l.Enroll(policy.Issuer{Operators: operators})
}

// Auditor enrols a new auditor of some operators.
func (l *Log) Auditor(operators ...string) *keys.Signer {
	l.t.Helper()
	signer := fixture.Key()
	l.Edit(func(d *policy.Document) { d.AddAuditor(signer.Public, operators...) })
	return signer
}

// Sign returns the statement of a valid capsule.
func Sign(issuer *client.Issuer, doc fixture.Doc) *statement.Statement {
	s, _, err := issuer.SignCapsule(doc.Sealed())
	return fixture.Must(s, err)
}

// Add registers capsules that must be admitted, and returns them with their receipts.
func (l *Log) Add(issuer *client.Issuer, docs ...fixture.Doc) []*statement.Statement {
	l.t.Helper()
	statements := make([]*statement.Statement, len(docs))
	for i, doc := range docs {
		statements[i] = Sign(issuer, doc)
	}
	results, err := l.Client(nil).RegisterAll(l.t.Context(), statements)
	fixture.Check(l.t, err)
	for i, result := range results {
		fixture.Check(l.t, result.Err)
		statements[i] = result.Statement
	}
	return statements
}

// Refusal registers a statement, and returns the code of its refusal or "".
func (l *Log) Refusal(s *statement.Statement) string {
	_, err := l.Client(nil).Register(l.t.Context(), s)
	return l.codeOf(err)
}

// EditRefusal is Refusal for a change of the policy.
func (l *Log) EditRefusal(edit func(*policy.Document)) string {
	_, err := l.Client(nil).EditPolicy(l.t.Context(), l.Admin, func(d *policy.Document) error {
		edit(d)
		return nil
	})
	return l.codeOf(err)
}

func (l *Log) codeOf(err error) string {
	if problem, ok := errors.AsType[*wire.Problem](err); ok && problem.Code != "" {
		return problem.Code
	}
	fixture.Check(l.t, err)
	return ""
}

// PolicyFile returns what logctl policy show --out writes.
func (l *Log) PolicyFile() []byte {
	c := l.Client(nil)
	return fixture.Must(c.PolicyFile(l.t.Context(), fixture.Must(c.Policy(l.t.Context())).Statement)).Encode()
}

// Answer is an HTTP response.
type Answer struct {
	Status int
	Header http.Header
	Body   []byte
}

// Do makes one request, with a reader's token unless reader is nil.
func (l *Log) Do(method, path string, body []byte, reader *keys.Signer) Answer {
	request := fixture.Must(http.NewRequestWithContext(l.t.Context(), method, l.URL+path, bytes.NewReader(body)))
	if reader != nil {
		request.Header.Set("Authorization", "Bearer "+fixture.Must(wire.NewToken(reader, l.Key.Origin, time.Now(), time.Minute)))
	}
	response, err := http.DefaultClient.Do(request)
	fixture.Check(l.t, err)
	defer response.Body.Close()
	return Answer{response.StatusCode, response.Header, fixture.Must(io.ReadAll(response.Body))}
}

// Size returns the number of entries.
func (l *Log) Size() uint64 { return fixture.Must(l.Log.Refresh(l.t.Context())).Size }
