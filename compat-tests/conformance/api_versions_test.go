package conformance

import (
	"encoding/binary"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func apiVersionsRequest() *kmsg.ApiVersionsRequest {
	request := kmsg.NewPtrApiVersionsRequest()
	request.ClientSoftwareName, request.ClientSoftwareVersion = "conformance", "1.0-rc.1"
	return request
}

func (c *client) apiVersions(request *kmsg.ApiVersionsRequest) *kmsg.ApiVersionsResponse {
	c.Helper()
	return call[*kmsg.ApiVersionsResponse](c, request)
}

// stillServes checks that the connection is open and in step.
func (c *client) stillServes() {
	c.Helper()
	c.ok("ApiVersions", c.apiVersions(apiVersionsRequest()).ErrorCode)
}

func TestApiVersionsAdvertisesKafkasHighestVersionsAndOlderLowestOnes(t *testing.T) {
	all(kmsg.ApiVersions).each(t, func(c *client) {
		response := c.apiVersions(apiVersionsRequest())
		c.ok("ApiVersions", response.ErrorCode)
		advertised := tableOf(response)
		equal(c, "distinct keys", len(advertised), len(response.ApiKeys))
		for key, want := range apis() {
			if key != kmsg.Produce { // librdkafka compresses only if Produce v0 is advertised
				want.from = differs(lowestOnKafka4(key), want.from)
			}
			equal(c, key.Name(), advertised[key], want)
		}
	})
}

func TestApiVersionsAnnouncesOnlyFeaturesThatWork(t *testing.T) {
	all(kmsg.ApiVersions).since(3).each(t, func(c *client) {
		response := c.apiVersions(apiVersionsRequest())
		// Clients switch to newer transaction and group protocols on seeing these.
		for _, name := range []string{"transaction.version", "group.version", "share.version"} {
			finalized := slices.ContainsFunc(response.FinalizedFeatures,
				func(f kmsg.ApiVersionsResponseFinalizedFeature) bool { return f.Name == name })
			equal(c, name+" is on", finalized, differs(true, name != "share.version"))
		}
		c.check(response.FinalizedFeaturesEpoch >= 0, "features epoch %d", response.FinalizedFeaturesEpoch)
		level := c.formatLevel()
		supported := find(c, response.SupportedFeatures,
			func(f kmsg.ApiVersionsResponseSupportedFeature) bool { return f.Name == formatFeature() })
		c.check(supported.MinVersion <= level && level <= supported.MaxVersion, "level %d of %+v", level, supported)
	})
}

func TestApiVersionsFromTheFutureIsAnsweredInVersion0(t *testing.T) {
	latest(kmsg.ApiVersions).each(t, func(c *client) {
		for _, address := range []string{target.bootstrap, target.controller} {
			c := c.at(address)
			frame := append(c.frame(apiVersionsRequest()), "fields of the future"...)
			binary.BigEndian.PutUint16(frame[versionAt:], 99)
			c.link.pending[0].response.SetVersion(0)
			c.write(resized(frame))
			response := receive[*kmsg.ApiVersionsResponse](c)
			c.code("ApiVersions v99", response.ErrorCode, kerr.UnsupportedVersion)
			equal(c, "the range to retry in", tableOf(response)[kmsg.ApiVersions], all(kmsg.ApiVersions))
			c.stillServes()
		}
	})
}

func TestApiVersionsChecksTheSoftwareName(t *testing.T) {
	all(kmsg.ApiVersions).since(3).each(t, func(c *client) {
		for _, bad := range []string{"", "two words", "-dash", "line\n"} {
			request := apiVersionsRequest()
			request.ClientSoftwareName = bad
			c.code("name "+show(bad), c.apiVersions(request).ErrorCode, kerr.InvalidRequest)
			request = apiVersionsRequest()
			request.ClientSoftwareVersion = bad
			c.code("version "+show(bad), c.apiVersions(request).ErrorCode, kerr.InvalidRequest)
		}
	})
}

func TestApiVersionsTellsAClientThatItReachedTheWrongNode(t *testing.T) {
	all(kmsg.ApiVersions).since(5).each(t, func(c *client) {
		expect := func(what string, clusterID *string, node int32, want *kerr.Error) {
			request := apiVersionsRequest()
			request.ClusterID, request.NodeID = clusterID, node
			c.code(what, c.another().apiVersions(request).ErrorCode, want)
		}
		ours := new(c.clusterID())
		expect("right node", ours, nodeID, nil)
		expect("another node", ours, 7, kerr.RebootstrapRequired)
		expect("another cluster", new("AAAAAAAAAAAAAAAAAAAAAQ"), nodeID, kerr.RebootstrapRequired)
		expect("cluster alone", ours, -1, kerr.InvalidRequest)
		expect("node alone", nil, nodeID, kerr.InvalidRequest)
	})
}
