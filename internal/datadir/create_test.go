package datadir

import (
	"os"
	"testing"

	"github.com/capsulelog/capsulelog/internal/files"
	"github.com/capsulelog/capsulelog/internal/fixture"
	"github.com/capsulelog/capsulelog/verify/keys"
)

func TestANewLogHasTheAdminsPublicKey(t *testing.T) {
	t.Parallel()
	f := Folder{Dir: t.TempDir()}
	start := func(when string) {
		t.Helper()
		r, _, err := f.Init(t.Context())
		fixture.Check(t, err)
		fixture.Check(t, r.Log.Close())
		public, err := files.Parse(f.Path(AdminPublicKey), keys.ParseJWK) // which refuses a private member
		fixture.Check(t, err)
		if admin := fixture.Must(files.Parse(f.Path(AdminKey), keys.ParseSigner)); public.Thumbprint != admin.Public.Thumbprint {
			t.Errorf("%s: %s is another key's", when, AdminPublicKey)
		}
	}
	unfinish := func(name string) { fixture.Check(t, os.Rename(f.Path(name), f.Path(name+unfinished))) }
	start("at first")

	unfinish(PrivateKey)
	start("after a crash between the two renames")

	unfinish(PrivateKey)
	unfinish(AdminKey)
	fixture.Check(t, os.Remove(f.Path(AdminPublicKey)))
	start("after a crash before them")
}
