package protocol

import "encoding/base64"

// A TopicID tells a topic from an earlier one of the same name (KIP-516). The zero value is no topic.
type TopicID [16]byte

// String is the form in which Kafka prints the id.
func (id TopicID) String() string { return FormatUUID(id) }

// FormatUUID writes a topic, cluster, directory or member id as Kafka does: in URL-safe base64.
func FormatUUID(id [16]byte) string { return base64.RawURLEncoding.EncodeToString(id[:]) }

// ParseUUID reads what FormatUUID wrote.
func ParseUUID(text string) (id [16]byte, ok bool) {
	raw, err := base64.RawURLEncoding.DecodeString(text)
	if err != nil || len(raw) != len(id) {
		return id, false
	}
	return [16]byte(raw), true
}
