package cli

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"time"
	"unicode/utf8"

	"github.com/twmb/franz-go/pkg/kgo"
)

// timeLayout is RFC 3339 at the precision of a record's timestamp.
const timeLayout = "2006-01-02T15:04:05.000Z07:00"

// A jsonRecord is a line that consume writes and produce reads.
type jsonRecord struct {
	Topic     string `json:"topic"`
	Partition int32  `json:"partition"`
	Offset    int64  `json:"offset"`
	Timestamp *int64 `json:"timestamp"` // Unix milliseconds
	jsonPair
	Headers []jsonPair `json:"headers"`
}

// A jsonPair is the key and value of a record or a header. Bytes that are not UTF-8 go in the field
// that ends in _base64, so that nothing is lost on the way.
type jsonPair struct {
	Key         *string `json:"key"`
	KeyBase64   string  `json:"key_base64,omitempty"`
	Value       *string `json:"value"`
	ValueBase64 string  `json:"value_base64,omitempty"`
}

func encodeRecord(r *kgo.Record) ([]byte, error) {
	j := jsonRecord{
		Topic: r.Topic, Partition: r.Partition, Offset: r.Offset, Timestamp: new(r.Timestamp.UnixMilli()),
		jsonPair: encodePair(r.Key, r.Value), Headers: make([]jsonPair, len(r.Headers)),
	}
	for i, header := range r.Headers {
		j.Headers[i] = encodePair(append([]byte{}, header.Key...), header.Value)
	}
	return encodeJSON(j, "")
}

func encodePair(key, value []byte) (pair jsonPair) {
	pair.Key, pair.KeyBase64 = encodeBytes(key)
	pair.Value, pair.ValueBase64 = encodeBytes(value)
	return pair
}

func encodeBytes(raw []byte) (plain *string, encoded string) {
	switch {
	case raw == nil:
		return nil, ""
	case utf8.Valid(raw):
		return new(string(raw)), ""
	}
	return nil, base64.StdEncoding.EncodeToString(raw)
}

// decodeRecord parses a line of JSON. It ignores the topic, partition and offset, which say only where the
// record was read from.
func decodeRecord(line []byte) (*kgo.Record, error) {
	var j jsonRecord
	decoder := json.NewDecoder(bytes.NewReader(line))
	decoder.DisallowUnknownFields() // a misspelt field must not be dropped silently
	if err := decoder.Decode(&j); err != nil {
		return nil, fmt.Errorf(`it must look like {"key": "k", "value": "v"}: %w`, err)
	}
	if decoder.InputOffset() < int64(len(bytes.TrimRight(line, " \t\r\n"))) {
		return nil, errors.New("there is more after the record: give each its own line")
	}
	if !utf8.Valid(line) {
		return nil, errors.New("it is not UTF-8: give such bytes as key_base64 or value_base64")
	}
	if j.Value == nil && j.ValueBase64 == "" && !hasValue(line) {
		return nil, errors.New(`it has no value: write "value": null for a tombstone`)
	}
	var errs []error
	decode := func(plain *string, encoded string) []byte {
		raw, err := decodeBytes(plain, encoded)
		errs = append(errs, err)
		return raw
	}
	r := &kgo.Record{Key: decode(j.Key, j.KeyBase64), Value: decode(j.Value, j.ValueBase64)}
	for _, h := range j.Headers {
		r.Headers = append(r.Headers,
			kgo.RecordHeader{Key: string(decode(h.Key, h.KeyBase64)), Value: decode(h.Value, h.ValueBase64)})
	}
	if j.Timestamp != nil {
		r.Timestamp = time.UnixMilli(*j.Timestamp)
	}
	return r, errors.Join(errs...)
}

// hasValue tells a value that is null from one that was left out.
func hasValue(line []byte) bool {
	var fields struct{ Value json.RawMessage }
	return json.Unmarshal(line, &fields) == nil && fields.Value != nil
}

func decodeBytes(plain *string, encoded string) ([]byte, error) {
	switch {
	case plain != nil && encoded != "":
		return nil, errors.New("a field is given both as text and as base64")
	case plain != nil:
		return append([]byte{}, *plain...), nil
	case encoded != "":
		return base64.StdEncoding.DecodeString(encoded)
	}
	return nil, nil
}
