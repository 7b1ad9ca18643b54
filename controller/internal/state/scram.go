package state

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/controller/metadata"
	"github.com/ottla-dev/ottla/internal/refusal"
)

const (
	// maxCredentials bounds the SCRAM credentials of a cluster.
	maxCredentials = 200_000
	// maxCredentialText bounds a user's name and a salt.
	maxCredentialText = 1024
)

// alterSCRAMCredentials serves key 51. A request may name each user only once, and the response has one
// result for each user.
func (d *draft) alterSCRAMCredentials(req *kmsg.AlterUserSCRAMCredentialsRequest) kmsg.Response {
	resp := req.ResponseKind().(*kmsg.AlterUserSCRAMCredentialsResponse)
	users := credentialUsers(req)
	twice, done := repeated(users), map[string]bool{}
	for i, user := range users {
		var refused *refusal.Error
		switch {
		case done[user]:
			continue
		case user == "":
			refused = refusal.New(kerr.UnacceptableCredential, "Username must not be empty")
		case twice[user]:
			refused = refusal.New(kerr.DuplicateResource, "A user credential cannot be altered twice in the same request")
		case i < len(req.Deletions):
			refused = d.deleteCredential(user, metadata.SCRAMMechanism(req.Deletions[i].Mechanism))
		default:
			refused = d.putCredential(req.Upsertions[i-len(req.Deletions)])
		}
		done[user] = true
		resp.Results = append(resp.Results, credentialAnswer(user, refused))
	}
	return resp
}

// credentialUsers lists the users of the deletions, and then those of the upsertions.
func credentialUsers(req *kmsg.AlterUserSCRAMCredentialsRequest) (users []string) {
	for _, deletion := range req.Deletions {
		users = append(users, deletion.Name)
	}
	for _, upsertion := range req.Upsertions {
		users = append(users, upsertion.Name)
	}
	return users
}

func credentialAnswer(user string, refused *refusal.Error) kmsg.AlterUserSCRAMCredentialsResponseResult {
	result := kmsg.AlterUserSCRAMCredentialsResponseResult{User: user}
	result.ErrorCode, result.ErrorMessage = refused.Fields()
	return result
}

func unknownMechanism() *refusal.Error {
	return refusal.New(kerr.UnsupportedSaslMechanism, "Unknown SCRAM mechanism")
}

func (d *draft) deleteCredential(user string, mechanism metadata.SCRAMMechanism) *refusal.Error {
	switch {
	case !mechanism.Valid():
		return unknownMechanism()
	case d.Image.SCRAMCredential(user, mechanism) == nil:
		return refusal.New(kerr.ResourceNotFound, "Attempt to delete a user credential that does not exist")
	}
	d.add(&metadata.SetSCRAMCredential{User: user, Mechanism: mechanism})
	return nil
}

func (d *draft) putCredential(u kmsg.AlterUserSCRAMCredentialsRequestUpsertion) *refusal.Error {
	mechanism := metadata.SCRAMMechanism(u.Mechanism)
	switch {
	case !mechanism.Valid():
		return unknownMechanism()
	case u.Iterations < metadata.MinSCRAMIterations:
		return refusal.New(kerr.UnacceptableCredential, "Too few iterations")
	case u.Iterations > metadata.MaxSCRAMIterations:
		return refusal.New(kerr.UnacceptableCredential, "Too many iterations")
	case len(u.Name) > maxCredentialText || len(u.Salt) > maxCredentialText:
		return refusal.New(kerr.UnacceptableCredential, "A name or a salt may have at most %d bytes.", maxCredentialText)
	case len(u.Salt) == 0 || len(u.SaltedPassword) != mechanism.Hash().Size():
		// With an empty salted password, for example, anyone could log in.
		return refusal.New(kerr.UnacceptableCredential, "The salt is empty, or the salted password is no hash of this mechanism.")
	case d.Image.SCRAMCredentialCount() >= maxCredentials && d.Image.SCRAMCredential(u.Name, mechanism) == nil:
		return refusal.New(kerr.PolicyViolation, "The cluster has %d SCRAM credentials, which is the limit.", maxCredentials)
	}
	d.add(&metadata.SetSCRAMCredential{User: u.Name, Mechanism: mechanism, Credential: metadata.SCRAMCredential{
		Iterations: u.Iterations,
		Salt:       string(u.Salt),
		StoredKey:  string(mechanism.Sum(mechanism.HMAC(u.SaltedPassword, "Client Key"))),
		ServerKey:  string(mechanism.HMAC(u.SaltedPassword, "Server Key")),
	}})
	return nil
}
