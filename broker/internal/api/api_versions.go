package api

import (
	"regexp"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/broker/internal/server"
	"github.com/ottla-dev/ottla/controller/metadata"
	"github.com/ottla-dev/ottla/internal/format"
)

// softwareName is what a client's name and version must look like (KIP-511).
var softwareName = regexp.MustCompile(`^[a-zA-Z0-9]([a-zA-Z0-9.-]*[a-zA-Z0-9])?$`)

// apiVersions serves key 18.
func apiVersions(c *call, req *kmsg.ApiVersionsRequest) kmsg.Response {
	resp := kmsg.NewPtrApiVersionsResponse()
	image := c.image()
	named := softwareName.MatchString(req.ClientSoftwareName) && softwareName.MatchString(req.ClientSoftwareVersion)
	switch {
	case req.Version >= 3 && !named, (req.ClusterID == nil) != (req.NodeID == -1):
		resp.ErrorCode = kerr.InvalidRequest.Code
		return resp
	case req.ClusterID != nil && (*req.ClusterID != image.ClusterID() || req.NodeID != c.Config.NodeID):
		resp.ErrorCode = kerr.RebootstrapRequired.Code // the client meant to reach another node (KIP-1242)
		return resp
	}
	c.rdkafka = isLibrdkafka(req.ClientSoftwareName, req.ClientSoftwareVersion)
	// While this node's metadata is stale, unlessStale resets the connection of every Metadata request.
	// librdkafka would repeat that request on this broker for as long as it can connect. It tries another
	// broker only if the connection fails earlier, so close it here.
	if c.rdkafka && c.Controller.Stale() != nil {
		return nil
	}
	resp.ApiKeys = c.advertised
	addFeatures(resp, image)
	return resp
}

func addFeatures(resp *kmsg.ApiVersionsResponse, image *metadata.Image) {
	add := func(name string, lowest, highest, level int16) {
		resp.SupportedFeatures = append(resp.SupportedFeatures,
			kmsg.ApiVersionsResponseSupportedFeature{Name: name, MinVersion: lowest, MaxVersion: highest})
		if image.Level() > 0 { // the level is 0 until the cluster has been bootstrapped
			resp.FinalizedFeaturesEpoch = int64(image.Index())
			resp.FinalizedFeatures = append(resp.FinalizedFeatures,
				kmsg.ApiVersionsResponseFinalizedFeature{Name: name, MinVersionLevel: level, MaxVersionLevel: level})
		}
	}
	add(metadata.LevelFeature, int16(format.MinLevel), int16(format.MaxLevel), int16(image.Level()))
	for _, f := range metadata.FixedFeatures() {
		add(f.Name, f.Level, f.Level, f.Level)
	}
}

// refuseApiVersions answers an ApiVersions request of a version that is not served. As in Kafka, the
// reply is in version 0, which every client can read, and gives the versions to try instead.
func (c *call) refuseApiVersions(out *server.Output) error {
	c.header.Version = 0
	resp := kmsg.NewPtrApiVersionsResponse()
	resp.ErrorCode = kerr.UnsupportedVersion.Code
	resp.ApiKeys = []kmsg.ApiVersionsResponseApiKey{
		{ApiKey: c.header.Key, MinVersion: c.route.min, MaxVersion: c.route.max},
	}
	return c.countAndReply(resp, out)
}
