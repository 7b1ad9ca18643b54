package api

import (
	"fmt"
	"net"
	"strconv"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/broker/internal/acl"
	"github.com/ottla-dev/ottla/controller/metadata"
)

// The kinds of node that DescribeCluster lists (KIP-919).
const (
	brokerEndpoints     = 1
	controllerEndpoints = 2
)

// describeBrokers serves key 60 on a broker's listeners.
func describeBrokers(c *call, req *kmsg.DescribeClusterRequest) kmsg.Response {
	image := c.image()
	resp := describeCluster(req, image, brokerEndpoints, "broker")
	if resp.ErrorCode != 0 {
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

// describeControllers serves key 60 on a controller's listeners.
func describeControllers(c *call, req *kmsg.DescribeClusterRequest) kmsg.Response {
	image := c.image()
	resp := describeCluster(req, image, controllerEndpoints, "controller")
	if resp.ErrorCode == 0 {
		resp.ControllerID, resp.Brokers = c.Controller.Status().LeaderID, controllersOf(image)
	}
	return resp
}

// describeCluster returns the response without its list of nodes. own is the endpoint type of this
// listener, and a request for any other type is refused.
func describeCluster(
	req *kmsg.DescribeClusterRequest, image *metadata.Image, own int8, name string,
) *kmsg.DescribeClusterResponse {
	resp := kmsg.NewPtrDescribeClusterResponse()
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
	resp.EndpointType, resp.ClusterID = own, image.ClusterID()
	if req.IncludeClusterAuthorizedOperations {
		resp.ClusterAuthorizedOperations = clusterOperations
	}
	return resp
}

func controllersOf(image *metadata.Image) []kmsg.DescribeClusterResponseBroker {
	var nodes []kmsg.DescribeClusterResponseBroker
	for _, registered := range image.Controllers() {
		host, port, _ := net.SplitHostPort(registered.Address)
		if number, err := strconv.ParseUint(port, 10, 16); err == nil {
			nodes = append(nodes, kmsg.DescribeClusterResponseBroker{
				NodeID: registered.ID, Host: host, Port: int32(number),
			})
		}
	}
	return nodes
}

// authorizeDescribeBrokers lets anyone list the brokers, as Metadata does.
func authorizeDescribeBrokers(
	c *call, req *kmsg.DescribeClusterRequest, serve func() *kmsg.DescribeClusterResponse,
) *kmsg.DescribeClusterResponse {
	resp := serve()
	if req.IncludeClusterAuthorizedOperations && resp.ErrorCode == 0 {
		resp.ClusterAuthorizedOperations = c.clusterOperations()
	}
	return resp
}

// authorizeDescribeControllers lets only administrators list the controllers.
func authorizeDescribeControllers(
	c *call, req *kmsg.DescribeClusterRequest, serve func() *kmsg.DescribeClusterResponse,
) *kmsg.DescribeClusterResponse {
	if c.may(acl.Alter, acl.Cluster()) {
		return authorizeDescribeBrokers(c, req, serve)
	}
	resp, cause := kmsg.NewPtrDescribeClusterResponse(), kerr.ClusterAuthorizationFailed
	resp.ErrorCode, resp.ErrorMessage = cause.Code, new(denialMessage(cause))
	return resp
}

// clusterOperations returns the client's authorized operations on the cluster, or none if it may not
// describe the cluster.
func (c *call) clusterOperations() int32 {
	if !c.mayWithoutAudit(acl.Describe, acl.Cluster()) {
		return 0
	}
	return c.authorizedOperations(clusterOperations, acl.Cluster())
}
