package datadir

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"os"
	"strings"

	"github.com/gofrs/flock"

	"github.com/capsulelog/capsulelog/internal/files"
	"github.com/capsulelog/capsulelog/log"
	"github.com/capsulelog/capsulelog/receipts"
	"github.com/capsulelog/capsulelog/register"
	"github.com/capsulelog/capsulelog/verify/keys"
)

// create can be cut short anywhere: the next start finds the unfinished keys
// and carries on.
func (f Folder) create(ctx context.Context) (err error) {
	if err := os.MkdirAll(f.Dir, 0o700); err != nil {
		return err
	}
	lock := flock.New(f.Path("create.lock"))
	if err := lock.Lock(); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, lock.Unlock()) }()
	logKey, adminKey := f.Path(PrivateKey+unfinished), f.Path(AdminKey+unfinished)
	if files.Exists(f.keyFile()) {
		return nil // another process got there first
	} else if !files.Exists(logKey) {
		if err := f.generateKeys(logKey, adminKey); err != nil {
			return err
		}
	}

	config, err := f.withKey(logKey)
	if err != nil {
		return err
	}
	config.Witnesses = nil
	l, err := log.Open(ctx, config)
	if err == nil {
		err = errors.Join(addFirstPolicy(ctx, l, adminKey), l.Close())
	}
	if errors.Is(err, log.ErrWrongKey) {
		return errors.Join(f.databaseWithoutKey(), os.Remove(logKey), os.Remove(adminKey))
	} else if err != nil {
		return err
	}
	if err := f.finishAdminKey(adminKey); err != nil {
		return err
	}
	if err := os.Rename(logKey, f.keyFile()); err != nil {
		return err
	}
	return files.SyncDir(f.Dir)
}

// finishAdminKey writes the public half first, so that the rename marks both files as done.
func (f Folder) finishAdminKey(adminKey string) error {
	admin, err := files.Parse(adminKey, keys.ParseSigner)
	if errors.Is(err, os.ErrNotExist) {
		return nil // an earlier start got this far
	}
	if err != nil {
		return err
	}
	if err := files.Replace(f.Path(AdminPublicKey), append(admin.Public.JWK(), '\n'), 0o644, true); err != nil {
		return err
	}
	return os.Rename(adminKey, f.Path(AdminKey))
}

func (f Folder) generateKeys(logKey, adminKey string) error {
	if guard, _ := os.ReadFile(f.Path(Guard)); len(guard) > 0 || files.Exists(f.Path(VerifierKey)) || files.Exists(f.Path(AdminKey)) {
		return f.databaseWithoutKey()
	}
	private, err := receipts.GenerateKey(cmp.Or(f.Origin, "capsulelog/"+strings.ToLower(rand.Text()[:16])))
	if err != nil {
		return err
	}
	admin, err := keys.Generate(keys.EdDSA)
	if err != nil {
		return err
	}
	jwk, err := admin.PrivateJWK()
	if err != nil {
		return err
	} else if err := files.Replace(adminKey, append(jwk, '\n'), 0o600, true); err != nil {
		return err
	}
	return files.Replace(logKey, private, 0o600, true)
}

func addFirstPolicy(ctx context.Context, l *log.Log, adminKey string) error {
	if l.Snapshot().Size > 0 {
		return nil
	}
	admin, err := files.Parse(adminKey, keys.ParseSigner)
	if err != nil {
		return err
	}
	return register.New(l).Create(ctx, admin)
}
