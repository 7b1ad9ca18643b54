package metrics

import (
	"github.com/ottla-dev/ottla/broker/internal/acl"
	"github.com/ottla-dev/ottla/broker/internal/quota"
)

// maxThrottledClients bounds the series that clients can cause by making up ids.
const maxThrottledClients = 100

// Access holds the parts of a node that refuse or throttle clients. A part that the node lacks is nil.
type Access struct {
	Audit       *acl.Audit
	Quotas      *quota.Manager
	Connections *quota.Connections
}

func (s *scrape) access(a Access) {
	if a.Audit != nil {
		s.counter("ottla_authorization_denials_total", "Operations that the ACLs refused.")(a.Audit.Denials())
		s.counter("ottla_audit_omitted_total", "Denials and changes left out of the audit log.")(a.Audit.Omitted())
	}
	if a.Connections != nil {
		s.counter("ottla_quota_connections_refused_total",
			"Connections refused by a limit for their address or by a rate.")(a.Connections.Refused())
		s.counter("ottla_quota_connections_delayed_total", "Connections held back by a rate.")(a.Connections.Delayed())
	}
	if a.Quotas == nil {
		return
	}
	replies := s.counter("ottla_quota_throttled_requests_total", "Requests after which a client had to pause.", "quota")
	total := s.block("counter", "ottla_quota_throttle_seconds_total", "The sum of those pauses.", "quota")
	for _, t := range a.Quotas.Totals() {
		replies(t.Replies, t.Kind.String())
		total.fraction(t.Time.Seconds(), t.Kind.String())
	}
	byClient := s.block("counter", "ottla_quota_client_throttle_seconds_total",
		"The pauses of the clients that were throttled most.", "quota", "user", "client_id")
	for _, t := range a.Quotas.MostThrottled(maxThrottledClients) {
		byClient.fraction(t.Time.Seconds(), t.Kind.String(), t.User, t.ClientID)
	}
}
