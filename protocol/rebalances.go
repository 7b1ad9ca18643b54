package protocol

import "time"

// A RebalancesReply has a Kafka error code, or else the rebalances, oldest first.
type RebalancesReply struct {
	ErrorCode  int16       `json:"error_code"`
	Rebalances []Rebalance `json:"rebalances"`
}

// A Rebalance says why a group rebalanced, and which members the rebalance had to wait for.
type Rebalance struct {
	Started time.Time `json:"started"`
	Millis  int64     `json:"duration_ms"` // so far, if it is running
	State   string    `json:"state"`       // running, done, or superseded by the next
	Reason  string    `json:"reason"`
	// ClientReason is the reason that the client which caused it gave (KIP-800).
	ClientReason string       `json:"client_reason,omitempty"`
	CausedBy     *GroupMember `json:"caused_by"` // nil if no member did
	// HeldUpBy has the few longest waits, the longest first.
	HeldUpBy []MemberWait `json:"held_up_by"`
}

// A GroupMember names a member, which may be gone by now.
type GroupMember struct {
	ID       string `json:"id"`
	ClientID string `json:"client_id"`
	Host     string `json:"host"`
}

// A MemberWait is the time that a rebalance spent waiting for one member.
type MemberWait struct {
	Member  GroupMember `json:"member"`
	For     string      `json:"for"` // what the member had to do: join, assign or revoke
	Millis  int64       `json:"duration_ms"`
	Outcome string      `json:"outcome"` // waiting, answered, or gone without an answer
}
