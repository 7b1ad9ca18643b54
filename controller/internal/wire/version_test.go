package wire

import (
	"context"
	"slices"
	"testing"

	"github.com/ottla-dev/ottla/internal/format"
)

type blob struct{ Bytes []byte }

func (b *blob) AppendBinary(data []byte) ([]byte, error) { return append(data, b.Bytes...), nil }

func (b *blob) UnmarshalBinary(data []byte) error {
	b.Bytes = data
	return nil
}

type length struct{ N int }

func (l *length) BareField() any { return &l.N }

const measure = Method[blob, length](KindRaft)

// A tap is a connection that keeps what passes through it.
type tap struct {
	mux Mux
	// firstRelease makes it answer as a node that knows only version 1.
	firstRelease bool
	frames       []string
}

func (*tap) Ping(context.Context) error { return nil }
func (*tap) Close() error               { return nil }

func (c *tap) Call(ctx context.Context, request []byte) ([]byte, error) {
	reply, err := c.mux.Serve(ctx, request)
	if c.firstRelease && request[0] != 1 {
		reply = []byte(refusalOfVersion2)
	}
	c.frames = append(c.frames, string(request), string(reply))
	return reply, err
}

const refusalOfVersion2 = "\x01\x01" + `{"Code":35,"Message":"a peer message has version 2"}`

// The node that is called knows no level, as if it had yet to learn that the level has risen.
func TestTheCallersLevelChoosesTheVersion(t *testing.T) {
	const request1, reply1 = "\x01\x01" + `{"Bytes":"YWJj"}`, "\x01\x003"
	const request2, reply2 = "\x02\x01abc", "\x02\x00" + `{"N":3}`
	for name, tt := range map[string]struct {
		levels       []format.Level
		firstRelease bool
		want         []string
	}{
		"unknown":     {want: []string{request1, reply1}},
		"1":           {levels: []format.Level{1}, want: []string{request1, reply1}},
		"2":           {levels: []format.Level{1, 2}, want: []string{request2, reply2}},
		"never falls": {levels: []format.Level{2, 1}, want: []string{request2, reply2}},
		"2, to the first release": {
			levels: []format.Level{2}, firstRelease: true,
			want: []string{request2, refusalOfVersion2, request1, reply1},
		},
	} {
		conn := &tap{mux: Mux{}, firstRelease: tt.firstRelease}
		measure.Handle(conn.mux, func(_ context.Context, b blob) (length, error) {
			return length{len(b.Bytes)}, nil
		})
		pool := NewPool(func(context.Context, string) (Conn, error) { return conn, nil })
		for _, level := range tt.levels {
			pool.RaiseLevel(level)
		}
		got, err := measure.Call(t.Context(), pool, "peer", blob{[]byte("abc")})
		if err != nil || got.N != 3 || !slices.Equal(conn.frames, tt.want) {
			t.Errorf("level %s: got %v, %v, by %q", name, got, err, conn.frames)
		}
	}
}

func TestUnknownFieldsAreSkipped(t *testing.T) {
	var got length
	if err := decodeReply([]byte("\x02\x00"+`{"Later":[1],"N":3}`), &got); err != nil || got.N != 3 {
		t.Errorf("got %v, %v", got, err)
	}
}
