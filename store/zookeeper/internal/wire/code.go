package wire

import "fmt"

// A Code is a server's verdict on a request, from KeeperException.Code. Any but
// OK is an error.
type Code int32

// The codes that the store tells apart.
const (
	OK                      Code = 0
	MarshallingError        Code = -5
	Unimplemented           Code = -6
	BadArguments            Code = -8
	NoNode                  Code = -101
	NoAuth                  Code = -102
	BadVersion              Code = -103
	NoChildrenForEphemerals Code = -108
	NodeExists              Code = -110
	NotEmpty                Code = -111
	SessionExpired          Code = -112
	InvalidACL              Code = -114
	AuthFailed              Code = -115
	SessionMoved            Code = -118
	EphemeralOnLocalSession Code = -120
	AuthRequired            Code = -124
	QuotaExceeded           Code = -125
	Throttled               Code = -127
)

var codeTexts = map[Code]string{
	MarshallingError:        "the server failed to process the request",
	Unimplemented:           "the server lacks the operation",
	BadArguments:            "bad arguments",
	NoNode:                  "no such node",
	NoAuth:                  "permission denied by an ACL",
	BadVersion:              "the node has another version",
	NoChildrenForEphemerals: "an ephemeral node cannot have children",
	NodeExists:              "the node exists",
	NotEmpty:                "the node has children",
	SessionExpired:          "the session has expired",
	InvalidACL:              `Config.ACL is not valid: a scheme is unknown, an id is malformed, or "auth" is used without a login`,
	AuthFailed:              "authentication failed",
	SessionMoved:            "the session has moved to another server",
	EphemeralOnLocalSession: "the server has localSessionsEnabled without localSessionsUpgradingEnabled, so a session can hold no key",
	AuthRequired:            "the server requires a login that the store has not made: see its enforce.auth.schemes and sessionRequireClientSASLAuth",
	QuotaExceeded:           "a quota is exceeded",
	Throttled:               "the server is overloaded",
}

func (c Code) Error() string {
	if text, ok := codeTexts[c]; ok {
		return text
	}
	return fmt.Sprintf("ZooKeeper error %d", int32(c))
}
