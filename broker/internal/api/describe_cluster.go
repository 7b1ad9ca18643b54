package api

import (
	"fmt"
	"net"
	"strconv"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/controller/metadata"
)

// The kinds of node that DescribeCluster lists (KIP-919).
const (
	brokerEndpoints     = 1
	controllerEndpoints = 2
)

// describeCluster serves key 60. Each kind of listener lists the nodes of its own kind.
func describeCluster(c *call, req *kmsg.DescribeClusterRequest) kmsg.Response {
	resp := kmsg.NewPtrDescribeClusterResponse()
	own, name := int8(controllerEndpoints), "controller"
	if c.isBroker() {
		own, name = brokerEndpoints, "broker"
	}
	if req.EndpointType != own {
		resp.ErrorMessage = new(fmt.Sprintf("this is a %s listener, and cannot list endpoints of type %d",
			name, req.EndpointType))
		switch {
		case req.Version == 0:
			resp.ErrorCode = kerr.InvalidRequest.Code
		case req.EndpointType == brokerEndpoints || req.EndpointType == controllerEndpoints:
			resp.ErrorCode = kerr.MismatchedEndpointType.Code
		default:
			resp.ErrorCode = kerr.UnsupportedEndpointType.Code
		}
		return resp
	}

	image := c.image()
	resp.EndpointType, resp.ClusterID = own, image.ClusterID()
	if req.IncludeClusterAuthorizedOperations {
		resp.ClusterAuthorizedOperations = clusterOperations
	}
	if !c.isBroker() {
		resp.ControllerID, resp.Brokers = c.Controller.Status().LeaderID, controllersOf(image)
		return resp
	}
	resp.ControllerID = c.adminBroker(image)
	for _, broker := range image.Brokers() {
		if a, ok := c.addressOf(broker); ok && (isLive(broker) || req.IncludeFencedBrokers) {
			resp.Brokers = append(resp.Brokers, kmsg.DescribeClusterResponseBroker{
				NodeID: a.NodeID, Host: a.Host, Port: a.Port, Rack: a.Rack, IsFenced: broker.Fenced,
			})
		}
	}
	return resp
}

func controllersOf(image *metadata.Image) []kmsg.DescribeClusterResponseBroker {
	var nodes []kmsg.DescribeClusterResponseBroker
	for _, registered := range image.Controllers() {
		host, port, _ := net.SplitHostPort(registered.Address)
		if number, err := strconv.ParseUint(port, 10, 16); err == nil {
			nodes = append(nodes, kmsg.DescribeClusterResponseBroker{NodeID: registered.ID, Host: host, Port: int32(number)})
		}
	}
	return nodes
}
