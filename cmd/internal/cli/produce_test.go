package cli_test

import (
	"context"
	"fmt"
	"io"
	"strings"
	"testing"

	"github.com/ottla-dev/ottla/broker/brokertest"
)

func TestProduceTakesArgumentsOrLines(t *testing.T) {
	sh, _ := start(t)
	sh.ok("produce notes first -k a -H x=1 -H y=2,3 --compression zstd").prints("Produced 1 record to notes.\n")
	sh.fed("b:second:part\r\nc:\n:last").ok("produce notes --key-separator : --tombstones --acks 1 -o json").
		json(`{"topic": "notes", "records": 3}`)
	sh.ok("produce notes").prints("Produced 0 records to notes.\n")
	sh.ok("consume notes --keys --headers").prints("a\tx=1,y=2,3\tfirst\nb\t\tsecond:part\nc\t\t\n\t\tlast\n")
	sh.ok("consume notes --from 2 -o json").shows(`"key":"c","value":null`, `"key":"","value":"last"`)
}

func TestJSONCopiesRecordsExactly(t *testing.T) {
	sh, _ := start(t)
	const records = `{"topic":"%[1]s","partition":0,"offset":0,"timestamp":1000,"key":null,"key_base64":"/wA=",` +
		`"value":"<é\u001b\u009b>","headers":[{"key":"h","value":null},{"key":"","value":null,"value_base64":"gA=="}]}
{"topic":"%[1]s","partition":0,"offset":1,"timestamp":2000,"key":"","value":null,"headers":[]}
`
	sh.fed(fmt.Sprintf(records, "elsewhere") + "\n").ok("produce copy --input json")
	sh.ok("consume copy -o json").prints(fmt.Sprintf(records, "copy"))
	sh.ok("consume copy -n 1 --format %k%v").prints("\xff\x00<é\x1b\u009b>")
}

func TestProduceStopsAtBadInputAndSaysHowFarItCame(t *testing.T) {
	sh, _ := start(t)
	sh.fed("a:1\nb\nc:3\n").run("produce notes --key-separator :").exits(1, "line 2", "(1 record acknowledged)")
	sh.ok("consume notes").prints("1\n")
	for input, want := range map[string]string{
		`{"key": "k", "vaule": "v"}`:             "unknown field",
		`{"key": "k"}`:                           "it has no value",
		`{"key": "value"}`:                       "it has no value",
		`{"value": {"a": 1}}`:                    "it must look like",
		`{"value": "a"} {"value": "b"}`:          "its own line",
		`{"value": "a", "value_base64": "YQ=="}`: "both",
		"{\"value\": \"\xff\"}":                  "not UTF-8",
	} {
		sh.fed(input).run("produce notes --input json").exits(1, "line 1", want)
	}
	sh.run("produce notes v -p 1").exits(5, "has no partition 1")
}

func TestLargeRecordsNeedRoomOnBothSides(t *testing.T) {
	sh, _ := start(t)
	large := sh.fed(strings.Repeat("x", 1<<20+1000))
	large.run("produce blobs").exits(1, "line 1", "--max-bytes")
	large.run("produce blobs --max-bytes 2000000").exits(1, "max.message.bytes", "(0 records acknowledged)")
	sh.ok("topic alter blobs --set max.message.bytes=2000000")
	large.ok("produce blobs --max-bytes 2000000")
	sh.ok("consume blobs --format %V").prints("1049576")
}

func TestProduceStoresExactlyTheLinesBeforeOneThatIsTooLarge(t *testing.T) {
	sh, _ := start(t)
	line := func(value string) string { return `{"value": "` + value + "\"}\n" }
	sh.fed(line("a")+line("b")+line(strings.Repeat("x", 2000))+line("c")).
		run("produce notes --input json --max-bytes 1024").exits(1, "line 3", "--max-bytes", "(2 records acknowledged)")
	sh.ok("consume notes").prints("a\nb\n")
	sh.ok("produce notes --max-bytes 1024", strings.Repeat("x", 1024-90))
}

func TestProduceNamesATopicThatCannotBeCreated(t *testing.T) {
	sh, _ := start(t, brokertest.Setting("auto.create.topics.enable", "false"))
	sh.run("produce absent v").exits(5, "ottla topic create")
}

func TestProduceEndsWhileItWaitsForInput(t *testing.T) {
	sh, cluster := start(t)
	cluster.CreateTopic("notes", 1)
	begin := func(ctx context.Context, sh shell) (io.Writer, <-chan int) {
		in, feed := io.Pipe()
		t.Cleanup(func() { feed.Close() })
		code := make(chan int, 1)
		go func() {
			defer in.Close()
			code <- execute(ctx, sh.args("produce notes"), in, io.Discard, io.Discard)
		}()
		fmt.Fprintln(feed, "connected")
		return feed, code
	}

	ctx, interrupt := context.WithCancel(t.Context())
	_, code := begin(ctx, sh)
	interrupt()
	if <-code != 130 {
		t.Error("an interrupt did not give 130")
	}

	feed, code := begin(within(t), sh.with("--timeout", "1s"))
	cluster.Node(1).Isolate()
	fmt.Fprintln(feed, "lost")
	if got := <-code; got != 3 {
		t.Errorf("a silent broker gave %d", got)
	}
}
