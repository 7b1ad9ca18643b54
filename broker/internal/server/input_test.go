package server

import (
	"bytes"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"testing"
	"time"
)

// A trickle is a socket that delivers data in pieces of seeded sizes, and then its error.
type trickle struct {
	net.Conn
	data   []byte
	random *rand.Rand
	end    error
}

func (*trickle) SetReadDeadline(time.Time) error { return nil }

func (t *trickle) Read(p []byte) (int, error) {
	if len(t.data) == 0 {
		return 0, t.end
	}
	n := copy(p[:min(len(p), 1+t.random.IntN(1<<t.random.IntN(21)))], t.data)
	t.data = t.data[n:]
	return n, nil
}

func trickleInput(data []byte, seed uint64, end error) *input {
	socket := &trickle{data: data, random: rand.New(rand.NewPCG(seed, 0)), end: end}
	in := &newConn(New(nil, testOptions(nil)), socket).in
	in.limit.bytes = 100 << 20
	return in
}

// reframe reads frames until that fails, and returns them with their sizes put back.
func reframe(in *input) (data []byte) {
	for {
		frame, err := in.next()
		if frame != nil {
			data = append(data, byte(len(frame)>>24), byte(len(frame)>>16), byte(len(frame)>>8), byte(len(frame)))
			data = append(data, frame...)
		} else if err != nil || in.fill() != nil {
			return data
		}
	}
}

func TestFramesSurviveAnySplitting(t *testing.T) {
	for seed := range uint64(10) {
		random := rand.NewChaCha8([32]byte{byte(seed)})
		var sent []byte
		for range 40 {
			body := make([]byte, rand.New(random).IntN(1<<rand.New(random).IntN(21)))
			_, _ = random.Read(body)
			sent = append(sent, request(otherKey, 1, string(body))...)
		}
		if got := reframe(trickleInput(sent, seed, io.EOF)); !bytes.Equal(got, sent) {
			t.Fatalf("seed %d: %d bytes came out of %d, or other bytes", seed, len(got), len(sent))
		}
	}
}

func TestTheBufferFollowsTheBytesThatArriveAndNotTheAnnouncedSize(t *testing.T) {
	in := trickleInput(append([]byte{5, 0, 0, 0}, make([]byte, 100<<10)...), 1, io.EOF)
	reframe(in)
	if len(in.buffer) > 4*100<<10 {
		t.Fatalf("100 KiB of a large frame took a buffer of %d bytes", len(in.buffer))
	}
}

func TestASilentConnectionGivesItsLargeBufferBack(t *testing.T) {
	in := trickleInput(request(otherKey, 1, string(make([]byte, 1<<20))), 1, os.ErrDeadlineExceeded)
	reframe(in)
	if len(in.buffer) != smallestBuffer {
		t.Fatalf("it keeps %d bytes", len(in.buffer))
	}
}

func FuzzFrames(f *testing.F) {
	f.Add(append(request(otherKey, 1, "a"), 0, 0, 0, 0, 0xff), uint64(1))
	f.Fuzz(func(t *testing.T, data []byte, seed uint64) {
		if got := reframe(trickleInput(data, seed, io.EOF)); !bytes.HasPrefix(data, got) {
			t.Fatalf("the frames %x are not the start of %x", got, data)
		}
	})
}

func TestLargeFramesAreReadIntoPlaceRatherThanMovedThere(t *testing.T) {
	frame := request(otherKey, 1, string(make([]byte, 300<<10)))
	in := trickleInput(bytes.Repeat(frame, 20), 1, io.EOF)
	for frames := 0; frames < 20; {
		if got, err := in.next(); got == nil && (err != nil || in.fill() != nil) {
			t.Fatalf("the input ended after %d frames: %v", frames, err)
		} else if got != nil {
			frames++
			if in.end-in.start > smallestBuffer {
				t.Fatalf("%d bytes were read beyond frame %d", in.end-in.start, frames)
			}
		}
	}
}
