package datadir

import (
	"context"
	"errors"

	"github.com/capsulelog/capsulelog/internal/files"
	"github.com/capsulelog/capsulelog/register"
)

// Init opens the log, and makes a new one only if both the folder and the
// database are empty. It signs nothing for an existing log: that must wait for a
// server, which asks the witnesses first.
func (f Folder) Init(ctx context.Context) (r *register.Registrar, created bool, err error) {
	created = f.KeyFile == "" && !files.Exists(f.keyFile())
	if created {
		if err := f.create(ctx); err != nil {
			return nil, false, err
		}
	}
	config, err := f.Writer()
	if err != nil {
		return nil, false, err
	}
	r, err = f.openExisting(ctx, config, f.keyWithoutDatabase())
	if err != nil {
		return nil, false, err
	}
	if !files.Exists(f.Path(VerifierKey)) {
		if err := files.Replace(f.Path(VerifierKey), []byte(config.Key.String()+"\n"), 0o644, true); err != nil {
			return nil, false, errors.Join(err, r.Log.Close())
		}
	}
	return r, created, nil
}
