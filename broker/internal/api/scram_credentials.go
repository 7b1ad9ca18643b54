package api

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/config"
	"github.com/ottla-dev/ottla/controller/metadata"
)

// describeUserSCRAMCredentials serves key 50. Without a list of users it describes all that are stored in
// the metadata. Users that are declared in sasl.jaas.config are not included.
func describeUserSCRAMCredentials(c *call, req *kmsg.DescribeUserSCRAMCredentialsRequest) kmsg.Response {
	image := c.image()
	var users []string
	asked := map[string]int{}
	for _, user := range req.Users {
		asked[user.Name]++
		if asked[user.Name] == 1 {
			users = append(users, user.Name)
		}
	}
	if len(req.Users) == 0 {
		for stored := range image.SCRAMCredentials() {
			users = append(users, stored.User)
		}
		users = slices.Compact(users)
	}
	resp := kmsg.NewPtrDescribeUserSCRAMCredentialsResponse()
	for _, user := range users {
		result := kmsg.DescribeUserSCRAMCredentialsResponseResult{User: user}
		for _, mechanism := range []metadata.SCRAMMechanism{metadata.SCRAMSHA256, metadata.SCRAMSHA512} {
			if credential := image.SCRAMCredential(user, mechanism); credential != nil && asked[user] <= 1 {
				result.CredentialInfos = append(result.CredentialInfos, kmsg.DescribeUserSCRAMCredentialsResponseResultCredentialInfo{
					Mechanism: int8(mechanism), Iterations: credential.Iterations,
				})
			}
		}
		if asked[user] > 1 {
			result.ErrorCode = kerr.DuplicateResource.Code
			result.ErrorMessage = new("Cannot describe SCRAM credentials for the same user twice in a single request")
		} else if len(result.CredentialInfos) == 0 {
			result.ErrorCode = kerr.ResourceNotFound.Code
			result.ErrorMessage = new("Attempt to describe a user credential that does not exist")
		}
		resp.Results = append(resp.Results, result)
	}
	return resp
}

// alterUserSCRAMCredentials serves key 51. A password in sasl.jaas.config takes precedence over a stored
// one. Storing a password for such a user would have no effect, so it is refused.
func alterUserSCRAMCredentials(c *call, req *kmsg.AlterUserSCRAMCredentialsRequest) kmsg.Response {
	answered := c.postponeRevocation()
	defer answered()
	var refused []kmsg.AlterUserSCRAMCredentialsResponseResult
	declared := map[string]bool{}
	for _, u := range req.Upsertions {
		if !declared[u.Name] && c.declares(u.Name, metadata.SCRAMMechanism(u.Mechanism)) {
			declared[u.Name] = true
			refused = append(refused, kmsg.AlterUserSCRAMCredentialsResponseResult{
				User: u.Name, ErrorCode: kerr.UnacceptableCredential.Code,
				ErrorMessage: new("This user's password is declared in sasl.jaas.config: change it there."),
			})
		}
	}
	req.Upsertions = slices.DeleteFunc(req.Upsertions,
		func(u kmsg.AlterUserSCRAMCredentialsRequestUpsertion) bool { return declared[u.Name] })
	req.Deletions = slices.DeleteFunc(req.Deletions,
		func(d kmsg.AlterUserSCRAMCredentialsRequestDeletion) bool { return declared[d.Name] })
	resp, ok := forward(c, req).(*kmsg.AlterUserSCRAMCredentialsResponse)
	if !ok {
		return nil
	}
	resp.Results = append(resp.Results, refused...)
	return resp
}

// declares reports whether any listener's settings give the user a password for the mechanism.
func (h *Handler) declares(user string, mechanism metadata.SCRAMMechanism) bool {
	name := map[metadata.SCRAMMechanism]string{
		metadata.SCRAMSHA256: config.ScramSHA256, metadata.SCRAMSHA512: config.ScramSHA512,
	}[mechanism]
	for _, listener := range h.Security {
		if listener.Declares(name, user) {
			return true
		}
	}
	return false
}

func refuseDescribeUserSCRAMCredentials(
	_ *kmsg.DescribeUserSCRAMCredentialsRequest, cause *kerr.Error,
) kmsg.Response {
	return &kmsg.DescribeUserSCRAMCredentialsResponse{
		ErrorCode: cause.Code, ErrorMessage: new(denialMessage(cause)),
	}
}
