package pgserver

import (
	"bytes"
	"fmt"
	"os/exec"
	"path/filepath"
)

// Run runs one of PostgreSQL's programs with some input, and returns its output.
func (s *Server) Run(input []byte, program string, args ...string) ([]byte, error) {
	return s.run(input, filepath.Join(s.bin, program), args...)
}

// run runs any program as the server's user, in the server's directory.
func (s *Server) run(input []byte, program string, args ...string) ([]byte, error) {
	cmd := exec.Command(program, args...)
	var stderr bytes.Buffer
	cmd.Dir, cmd.Stdin, cmd.Stderr, cmd.SysProcAttr = s.dir, bytes.NewReader(input), &stderr, attributes()
	output, err := cmd.Output()
	if err != nil {
		return nil, fmt.Errorf("pgserver: %s: %w: %s", program, err, &stderr)
	}
	return output, nil
}

// Dump returns what pg_dump makes of a schema, whose name must need no quotes.
func (s *Server) Dump(schema string) ([]byte, error) {
	return s.Run(nil, "pg_dump", "--format=custom", "--compress=0", "--schema="+schema, "--dbname="+s.URL())
}

// Restore gives a dump to pg_restore. With no flags it replaces the schema in one transaction.
func (s *Server) Restore(dump []byte, flags ...string) error {
	if len(flags) == 0 {
		flags = []string{"--clean", "--if-exists", "--single-transaction"}
	}
	_, err := s.Run(dump, "pg_restore", append(flags, "--exit-on-error", "--dbname="+s.URL())...)
	return err
}

// Standby starts a server that replicates s asynchronously. With a setting such as
// "recovery_target_name=x", it stops replaying at that point.
func (s *Server) Standby(settings ...string) (*Server, error) {
	standby, err := prepare(settings)
	if err != nil {
		return nil, err
	}
	_, err = standby.Run(nil, "pg_basebackup", "--checkpoint=fast", "--no-sync", "--no-manifest", "--write-recovery-conf", "--pgdata="+standby.data(), "--dbname="+s.URL())
	return standby.startUnless(err)
}

// CatchUp waits until a standby has all that its primary has now.
func (s *Server) CatchUp(primary *Server) error {
	position, err := primary.Value("pg_current_wal_flush_lsn()")
	if err != nil {
		return err
	}
	return s.Await("pg_last_wal_replay_lsn() >= '" + position + "'")
}

// Detach makes a standby stop receiving, so that it falls behind.
func (s *Server) Detach() error {
	for _, sql := range []string{"ALTER SYSTEM SET primary_conninfo = ''", "SELECT pg_reload_conf()"} {
		if err := s.Exec(sql); err != nil {
			return err
		}
	}
	return s.Await("NOT EXISTS (SELECT FROM pg_stat_wal_receiver)")
}

// Promote makes a standby a primary.
func (s *Server) Promote() error { return s.Exec("SELECT pg_promote()") }
