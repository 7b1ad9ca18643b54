package conformance

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"reflect"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	clientID = "conformance"
	// waitTimeout bounds every wait. No case passes or fails by being quick.
	waitTimeout = 45 * time.Second
	// forever is a timeout in milliseconds that must not be what ends a wait.
	forever = int32(5 * time.Minute / time.Millisecond)
)

// A link is one connection, dialled on first use, with the requests that await their replies.
type link struct {
	address string
	conn    net.Conn
	sent    int32
	pending []pendingReply
}

type pendingReply struct {
	correlationID int32
	response      kmsg.Response
}

func (l *link) write(data []byte) error {
	if l.conn == nil {
		conn, err := net.DialTimeout("tcp", l.address, waitTimeout)
		if err != nil {
			return err
		}
		l.conn = conn
	}
	if err := l.conn.SetDeadline(time.Now().Add(waitTimeout)); err != nil {
		return err
	}
	_, err := l.conn.Write(data)
	return err
}

func (l *link) close() {
	if l.conn != nil {
		l.conn.Close()
	}
}

// frame encodes a request at the version that it has, and expects its reply next.
func (l *link) frame(request kmsg.Request) []byte {
	l.sent++
	if produce, ok := request.(*kmsg.ProduceRequest); !ok || produce.Acks != 0 {
		l.pending = append(l.pending, pendingReply{l.sent, request.ResponseKind()})
	}
	return kmsg.NewRequestFormatter(kmsg.FormatterClientID(clientID)).AppendRequest(nil, request, l.sent)
}

func (l *link) readFrame() ([]byte, error) {
	if err := l.conn.SetDeadline(time.Now().Add(waitTimeout)); err != nil {
		return nil, err
	}
	var size uint32
	if err := binary.Read(l.conn, binary.BigEndian, &size); err != nil {
		return nil, err
	}
	if size < 4 || size > 128<<20 {
		return nil, fmt.Errorf("a reply claims %d bytes", size)
	}
	frame := make([]byte, size)
	_, err := io.ReadFull(l.conn, frame)
	return frame, err
}

// read returns the next reply. It is as strict as the strictest clients: replies come in order,
// with no bytes left over, no null where the schema allows none, and no private tags.
func (l *link) read() (kmsg.Response, error) {
	next := l.pending[0]
	l.pending = l.pending[1:]
	frame, err := l.readFrame()
	if err != nil {
		return nil, err
	}
	if id := int32(binary.BigEndian.Uint32(frame)); id != next.correlationID {
		return nil, fmt.Errorf("correlation id %d, want %d", id, next.correlationID)
	}
	response, body := next.response, frame[4:]
	if response.IsFlexible() && response.Key() != kmsg.ApiVersions.Int16() {
		var untagged bool
		body, untagged = bytes.CutPrefix(body, []byte{0})
		if !untagged {
			return nil, errors.New("the response header has tags")
		}
	}
	if err := response.ReadFrom(body); err != nil {
		return nil, err
	}
	if again := response.AppendTo(nil); !bytes.Equal(again, body) {
		return nil, fmt.Errorf("the reply is not in canonical form:\n got %.300x\nwant %.300x", body, again)
	}
	if hasUnknownTags(reflect.ValueOf(response)) {
		return nil, fmt.Errorf("the reply has unknown tags: %+v", response)
	}
	return response, nil
}

func hasUnknownTags(v reflect.Value) bool {
	switch v.Kind() {
	case reflect.Pointer:
		return !v.IsNil() && hasUnknownTags(v.Elem())
	case reflect.Slice:
		for i := 0; v.Type().Elem().Kind() == reflect.Struct && i < v.Len(); i++ {
			if hasUnknownTags(v.Index(i)) {
				return true
			}
		}
	case reflect.Struct:
		if tags, ok := reflect.TypeAssert[*kmsg.Tags](v.Addr()); ok {
			return tags.Len() > 0
		}
		for _, field := range v.Fields() {
			if hasUnknownTags(field) {
				return true
			}
		}
	}
	return false
}

func askVersions(address string) (versionTable, error) {
	l := &link{address: address}
	defer l.close()
	if err := l.write(l.frame(kmsg.NewPtrApiVersionsRequest())); err != nil {
		return nil, err
	}
	response, err := l.read()
	if err != nil {
		return nil, err
	}
	return tableOf(response.(*kmsg.ApiVersionsResponse)), nil
}

func tableOf(response *kmsg.ApiVersionsResponse) versionTable {
	table := versionTable{}
	for _, api := range response.ApiKeys {
		table[kmsg.Key(api.ApiKey)] = span{kmsg.Key(api.ApiKey), api.MinVersion, api.MaxVersion}
	}
	return table
}
