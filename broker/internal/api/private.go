package api

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/broker/internal/server"
	"github.com/ottla-dev/ottla/protocol"
)

// servePrivate serves version 0 of an API that only Ottla's command line calls, and whose reply is
// JSON. To quotas it is one more request of the API that it is like.
func servePrivate[Reply any](
	c *connection, header protocol.Header, like kmsg.Key, answer func(context.Context) Reply,
) (server.Wait, error) {
	if header.Version != 0 {
		return nil, fmt.Errorf("version %d of the private API %d is newer than this broker", header.Version, header.Key)
	}
	request := call{connection: c, route: c.routes[like.Int16()], received: time.Now()}
	request.meter(header.ClientID)
	defer request.stopWorking()
	header.ClientID = nil
	return func(ctx context.Context, out *server.Output) error {
		if err := out.Flush(); err != nil {
			return err
		}
		reply := answer(ctx)
		request.resumeWorking()
		encoded, err := json.Marshal(reply)
		if err != nil {
			return err
		}
		request.throttle(out)
		frame := out.Begin(header, false)
		return out.End(frame, append(out.Bytes(), encoded...))
	}, nil
}
