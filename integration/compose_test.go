package integration

import (
	"bytes"
	"encoding/json/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/capsulelog/capsulelog/internal/fixture"
)

type composeService struct {
	Command []string `json:"command"`
	Ports   []struct {
		HostIP string `json:"host_ip"`
	} `json:"ports"`
	Volumes []struct {
		Source string `json:"source"`
		Target string `json:"target"`
	} `json:"volumes"`
}

// arguments returns the service's command, with a folder for each volume.
func (s composeService) arguments(database string) []string {
	var mounts []string
	for _, volume := range s.Volumes {
		mounts = append(mounts, volume.Target, volume.Source)
	}
	args := []string{"--database", database}
	for _, arg := range s.Command {
		args = append(args, strings.NewReplacer(mounts...).Replace(arg))
	}
	return args
}

// No container runs here: the services' own commands run as processes.
func TestComposeTopology(t *testing.T) {
	t.Parallel()
	compose, database, sh := fixture.Program(t, "docker-compose"), fixture.PostgresURL(t), newShell(t)
	config := []string{"--file", filepath.Join(fixture.Root(), "docker-compose.yml"), "--env-file", sh.write("empty.env", nil), "config", "--format", "json"}
	if o := sh.try(sh.with("POSTGRES_PASSWORD=").command(compose, config...)).says("POSTGRES_PASSWORD"); o.status == 0 {
		t.Error("the file has a default password")
	}
	var file struct {
		Services map[string]composeService `json:"services"`
	}
	fixture.Check(t, json.Unmarshal([]byte(sh.with("POSTGRES_PASSWORD=x").run(0, compose, config...).stdout), &file))
	for name, service := range file.Services {
		for _, port := range service.Ports {
			if port.HostIP != "127.0.0.1" {
				t.Errorf("%s is published on %q", name, port.HostIP)
			}
		}
	}

	sh.run(0, "logserver", file.Services["init"].arguments(database)...).says("Created a new log")
	admin := sh.read("keys/admin.jwk")
	for _, name := range []string{"log1", "log2"} {
		for _, volume := range file.Services[name].Volumes {
			for _, path := range fixture.Must(filepath.Glob(sh.path(volume.Source + "/*"))) {
				if bytes.Equal(fixture.Must(os.ReadFile(path)), admin) {
					t.Errorf("%s can read the admin key, as %s", name, path)
				}
			}
		}
	}
	one, two := sh.serve("log1", file.Services["log1"].arguments(database)...), sh.serve("log2", file.Services["log2"].arguments(database)...)
	one.data = "keys"
	one.agent()
	parent := fixture.Capsule("parent")
	two.logctl(0, "register", "--key", "agent.jwk", "--out", "out", sh.ledger("a.jsonl", parent))
	one.logctl(0, "register", "--key", "agent.jwk", "--out", "out", sh.ledger("b.jsonl", fixture.Capsule("child").After(parent.ID(), "follows")))
	two.logctl(0, "audit", "--state", "audit.json", "--replay", "--key", "keys/admin.jwk", "out").says("all 4 statements")
	sh.run(0, "logserver", file.Services["init"].arguments(database)...).says("exists already")

	// The copy never replaces another log's key.
	sh.run(2, "logserver", "init", "--data", "other", "--copy-signing-key", "signing/log.key").says("another key")
	if !bytes.Equal(sh.read("signing/log.key"), sh.read("keys/log.key")) {
		t.Error("the servers' key was replaced")
	}
}
