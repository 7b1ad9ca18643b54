package state

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/controller/metadata"
)

const (
	// maxCredentials bounds the SCRAM credentials of a cluster.
	maxCredentials = 200_000
	// maxCredentialText bounds a user's name and a salt.
	maxCredentialText = 1024
)

// alterSCRAMCredentials serves key 51. It answers once for each user, who may be named only once.
func (d *draft) alterSCRAMCredentials(req *kmsg.AlterUserSCRAMCredentialsRequest) kmsg.Response {
	resp := req.ResponseKind().(*kmsg.AlterUserSCRAMCredentialsResponse)
	users := credentialUsers(req)
	twice, done := repeated(users), map[string]bool{}
	for i, user := range users {
		var refusal *Refusal
		switch {
		case done[user]:
			continue
		case user == "":
			refusal = refuse(kerr.UnacceptableCredential, "Username must not be empty")
		case twice[user]:
			refusal = refuse(kerr.DuplicateResource, "A user credential cannot be altered twice in the same request")
		case i < len(req.Deletions):
			refusal = d.deleteCredential(user, metadata.SCRAMMechanism(req.Deletions[i].Mechanism))
		default:
			refusal = d.putCredential(req.Upsertions[i-len(req.Deletions)])
		}
		done[user] = true
		resp.Results = append(resp.Results, credentialAnswer(user, refusal))
	}
	return resp
}

// credentialUsers lists those of the deletions, and then those of the upsertions.
func credentialUsers(req *kmsg.AlterUserSCRAMCredentialsRequest) (users []string) {
	for _, deletion := range req.Deletions {
		users = append(users, deletion.Name)
	}
	for _, upsertion := range req.Upsertions {
		users = append(users, upsertion.Name)
	}
	return users
}

func credentialAnswer(user string, refusal *Refusal) kmsg.AlterUserSCRAMCredentialsResponseResult {
	result := kmsg.AlterUserSCRAMCredentialsResponseResult{User: user}
	result.ErrorCode, result.ErrorMessage = refusal.wire()
	return result
}

func unknownMechanism() *Refusal {
	return refuse(kerr.UnsupportedSaslMechanism, "Unknown SCRAM mechanism")
}

func (d *draft) deleteCredential(user string, mechanism metadata.SCRAMMechanism) *Refusal {
	switch {
	case !mechanism.Valid():
		return unknownMechanism()
	case d.Image.SCRAMCredential(user, mechanism) == nil:
		return refuse(kerr.ResourceNotFound, "Attempt to delete a user credential that does not exist")
	}
	d.add(&metadata.SetSCRAMCredential{User: user, Mechanism: mechanism})
	return nil
}

func (d *draft) putCredential(u kmsg.AlterUserSCRAMCredentialsRequestUpsertion) *Refusal {
	mechanism := metadata.SCRAMMechanism(u.Mechanism)
	switch {
	case !mechanism.Valid():
		return unknownMechanism()
	case u.Iterations < metadata.MinSCRAMIterations:
		return refuse(kerr.UnacceptableCredential, "Too few iterations")
	case u.Iterations > metadata.MaxSCRAMIterations:
		return refuse(kerr.UnacceptableCredential, "Too many iterations")
	case len(u.Name) > maxCredentialText || len(u.Salt) > maxCredentialText:
		return refuse(kerr.UnacceptableCredential, "A name or a salt may have at most %d bytes.", maxCredentialText)
	case len(u.Salt) == 0 || len(u.SaltedPassword) != mechanism.Hash().Size():
		// With an empty one, for instance, anyone could log in.
		return refuse(kerr.UnacceptableCredential, "The salt is empty, or the salted password is no hash of this mechanism.")
	case d.Image.SCRAMCredentialCount() >= maxCredentials && d.Image.SCRAMCredential(u.Name, mechanism) == nil:
		return refuse(kerr.PolicyViolation, "The cluster has %d SCRAM credentials, which is the limit.", maxCredentials)
	}
	d.add(&metadata.SetSCRAMCredential{User: u.Name, Mechanism: mechanism, Credential: metadata.SCRAMCredential{
		Iterations: u.Iterations,
		Salt:       string(u.Salt),
		StoredKey:  string(mechanism.Sum(mechanism.HMAC(u.SaltedPassword, "Client Key"))),
		ServerKey:  string(mechanism.HMAC(u.SaltedPassword, "Server Key")),
	}})
	return nil
}
