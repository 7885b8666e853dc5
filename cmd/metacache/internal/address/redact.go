package address

import (
	"regexp"
	"strings"
)

var passwordSetting = regexp.MustCompile(`(?i)(password\s*=).*`)

// Redact returns an argument in a form that is safe to show. If it is not a store's URL, it
// may be a mistyped one, or a connection string, so whatever could be a password is left out.
func Redact(arg string) string {
	if a, err := Parse(arg); err == nil {
		return a.String()
	}
	if scheme := anyScheme.FindString(arg); scheme != "" {
		return scheme + "..."
	}
	if colon, at := strings.IndexByte(arg, ':'), strings.LastIndexByte(arg, '@'); 0 <= colon && colon < at {
		arg = arg[:colon+1] + "..." + arg[at:]
	}
	return passwordSetting.ReplaceAllString(arg, "$1...")
}
