package auth

import (
	"context"
	"crypto"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"time"

	"github.com/golang-jwt/jwt/v5"

	"github.com/ottla-dev/ottla/config"
	"github.com/ottla-dev/ottla/controller/metadata"
)

// invalidToken is all that a client learns about a bad token. It is sent first as a challenge, and then
// as the error (RFC 7628).
const invalidToken = `{"status":"invalid_token"}`

// A validator checks the JWTs of one listener.
type validator struct {
	settings config.OAuth
	parser   *jwt.Parser
	keys     *jwks
}

func (l *Listener) newOAuth(ctx context.Context, settings config.OAuth) (beginFunc, error) {
	keys, err := l.openJWKS(ctx, settings)
	if err != nil {
		return nil, err
	}
	v := &validator{settings: settings, keys: keys, parser: jwt.NewParser(
		// Only asymmetric algorithms are accepted. With HMAC, anyone could sign a token by using the
		// public key as the secret.
		jwt.WithValidMethods(strings.Fields("RS256 RS384 RS512 PS256 PS384 PS512 ES256 ES384 ES512 EdDSA")),
		jwt.WithIssuer(settings.Issuer), jwt.WithAudience(settings.Audiences...),
		jwt.WithExpirationRequired(), jwt.WithLeeway(settings.ClockSkew),
	)}
	return func(*metadata.Image) exchange { return &oauthExchange{validator: v} }, nil
}

func (v *validator) validate(token string) (*loginResult, error) {
	claims := jwt.MapClaims{}
	var offered any
	parsed, err := v.parser.ParseWithClaims(token, claims, func(t *jwt.Token) (_ any, err error) {
		offered, err = v.keys.find(t)
		return offered, err
	})
	if err != nil {
		return nil, err
	}
	user, _ := claims[v.settings.SubjectClaim].(string)
	if strings.TrimSpace(user) == "" {
		return nil, fmt.Errorf("the token lacks the claim %q", v.settings.SubjectClaim)
	}
	expiry, _ := claims.GetExpirationTime() // the parser has required it
	expires := expiry.Time
	// A token that was accepted only thanks to the allowed clock skew lasts until that allowance ends.
	if !expires.After(time.Now()) {
		expires = expires.Add(v.settings.ClockSkew)
	}
	return &loginResult{user: user, expires: expires, signed: &signedLogin{issuer: v.keys, key: signerOf(parsed, offered)}}, nil
}

// signerOf returns the key that verified a token. If the token names no key, the parser was offered all
// of them and does not say which one matched, so signerOf tries each again.
func signerOf(token *jwt.Token, offered any) crypto.PublicKey {
	set, several := offered.(jwt.VerificationKeySet)
	if !several {
		return offered
	}
	signed := token.Raw[:strings.LastIndexByte(token.Raw, '.')]
	for _, key := range set.Keys {
		if token.Method.Verify(signed, token.Signature, key) == nil {
			return key
		}
	}
	return nil
}

// An oauthExchange is the server's side of OAUTHBEARER (RFC 7628).
type oauthExchange struct {
	*validator
	failure error // held until the client has acknowledged the challenge
}

var oauthHeader = regexp.MustCompile(`^[ny],(?:a=(` + saslName + `))?,$`)

// parseInitialResponse returns the authorization id and the token in the client's first message. It
// ignores SASL extensions (KIP-342).
func parseInitialResponse(message string) (identity, token string, ok bool) {
	header, pairs, _ := strings.Cut(message, "\x01")
	parts := oauthHeader.FindStringSubmatch(header)
	if parts == nil {
		return "", "", false
	}
	for pair := range strings.SplitSeq(pairs, "\x01") {
		if value, found := strings.CutPrefix(pair, "auth="); found {
			scheme, token, _ := strings.Cut(value, " ")
			return unescapeName(parts[1]), strings.TrimSpace(token), strings.EqualFold(scheme, "Bearer")
		}
	}
	return "", "", false
}

func (o *oauthExchange) step(message []byte) ([]byte, *loginResult, error) {
	if o.failure != nil {
		return nil, nil, refuse(invalidToken, "%.300q", o.failure)
	}
	identity, token, ok := parseInitialResponse(string(message))
	if !ok {
		return nil, nil, refuse(invalidCredentials(config.OAuthBearer), "the message is malformed")
	}
	result, err := o.validate(token)
	if err == nil && identity != "" && identity != result.user {
		err = errors.New("the token is for another user than the client asked to act as")
	}
	o.failure = err
	if err != nil {
		return []byte(invalidToken), nil, nil
	}
	return []byte{}, result, nil
}
