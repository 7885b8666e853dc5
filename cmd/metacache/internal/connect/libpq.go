package connect

import (
	"cmp"
	"fmt"
	"slices"
)

// libpqTuning has the settings of libpq that pgx does not know, and that a connection can do without.
var libpqTuning = []string{
	"keepalives", "keepalives_idle", "keepalives_interval", "keepalives_count",
	"fallback_application_name", "load_balance_hosts", "sslcompression", "sslnegotiation",
}

// libpqDemands has those that say which server to trust. Only their harmless values can be ignored.
var libpqDemands = []struct {
	name, variable string
	harmless       []string
}{
	{"channel_binding", "PGCHANNELBINDING", []string{"disable", "prefer"}},
	{"gssencmode", "PGGSSENCMODE", []string{"disable", "prefer"}},
	{"sslcertmode", "PGSSLCERTMODE", []string{"allow"}},
	{"ssl_min_protocol_version", "PGSSLMINPROTOCOLVERSION", []string{"TLSv1", "TLSv1.1", "TLSv1.2"}},
	{"hostaddr", "PGHOSTADDR", nil},
	{"require_auth", "PGREQUIREAUTH", nil},
	{"requirepeer", "PGREQUIREPEER", nil},
	{"sslcrl", "PGSSLCRL", nil},
	{"sslcrldir", "PGSSLCRLDIR", nil},
}

// applyLibpqSettings deals with what psql reads and pgx does not. pgx would ignore such a variable
// in silence, and leaves such a parameter in toServer, where it makes the server refuse the connection.
func applyLibpqSettings(toServer map[string]string, getenv func(string) string) error {
	for _, name := range libpqTuning {
		delete(toServer, name)
	}
	for _, d := range libpqDemands {
		value := cmp.Or(toServer[d.name], getenv(d.variable))
		if value != "" && !slices.Contains(d.harmless, value) {
			return fmt.Errorf("metacache cannot do what %s or %s asks for. Remove that; sslmode=verify-full checks the server's certificate", d.name, d.variable)
		}
		delete(toServer, d.name)
	}
	if options := getenv("PGOPTIONS"); options != "" && toServer["options"] == "" {
		toServer["options"] = options
	}
	return nil
}
