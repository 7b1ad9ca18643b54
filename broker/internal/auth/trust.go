package auth

import (
	"bytes"
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"fmt"
	"slices"
	"time"

	"github.com/ottla-dev/ottla/config"
)

// removeFromCRL is the reason of an entry that lifts a revocation (RFC 5280, 5.3.1).
const removeFromCRL = 8

// A trust is what a truststore says: the authorities, and the certificates that have been revoked. It
// does not change once it is in use. The zero value trusts the system's authorities.
//
// A list need not come with its issuer, which may be an intermediate that clients present, or an
// authority that has been taken out. So its signature is checked again for each certificate that it names.
type trust struct {
	authorities  *x509.CertPool
	certificates []*x509.Certificate // those in authorities
	lists        []*revocationList
	// badList says why a list was left out. The rest still counts, or a bad list would keep an
	// authority trusted that the operator has taken out.
	badList error
}

// A revocationList is a CRL. It counts past its next update too: what was revoked stays so.
type revocationList struct {
	*x509.RevocationList
	serials map[string]bool
}

func parseTrust(data []byte, store config.Store) (*trust, error) {
	c, err := parseStore(data, store.Password, nil)
	if err != nil {
		return nil, err
	}
	t := &trust{certificates: c.certificates}
	t.authorities, err = c.pool()
	if err != nil {
		return nil, err
	}
	for i, der := range c.lists {
		if list, err := parseRevocationList(der, t.certificates); err != nil {
			t.badList = cmp.Or(t.badList, fmt.Errorf("its revocation list number %d %w", i+1, err))
		} else {
			t.lists = append(t.lists, list)
		}
	}
	return t, nil
}

func parseRevocationList(der []byte, authorities []*x509.Certificate) (*revocationList, error) {
	parsed, err := x509.ParseRevocationList(der)
	if err != nil {
		return nil, fmt.Errorf("cannot be read (%w): it must be of version 2, which openssl ca writes once crlnumber is set", err)
	}
	list := &revocationList{RevocationList: parsed, serials: map[string]bool{}}
	if slices.ContainsFunc(authorities, list.claimsToBeFrom) && !slices.ContainsFunc(authorities, list.isSignedBy) {
		return nil, fmt.Errorf("is not signed by its issuer %.200q: get the list again, or remove it", list.Issuer)
	}
	for _, entry := range list.RevokedCertificateEntries {
		if slices.ContainsFunc(entry.Extensions, func(e pkix.Extension) bool { return e.Critical }) {
			return nil, fmt.Errorf("has an entry with a critical extension, as an indirect list does: "+
				"use one in which %.200q lists only its own certificates", list.Issuer)
		}
		if entry.ReasonCode != removeFromCRL {
			list.serials[entry.SerialNumber.String()] = true
		}
	}
	return list, nil
}

// claimsToBeFrom goes by the key's id too, since an authority may keep its name when it gets a new key.
func (l *revocationList) claimsToBeFrom(issuer *x509.Certificate) bool {
	return bytes.Equal(l.RawIssuer, issuer.RawSubject) &&
		(l.AuthorityKeyId == nil || issuer.SubjectKeyId == nil || bytes.Equal(l.AuthorityKeyId, issuer.SubjectKeyId))
}

// isSignedBy does not ask for the key usage cRLSign: the operator has chosen this list, and it can only refuse.
func (l *revocationList) isSignedBy(issuer *x509.Certificate) bool {
	return bytes.Equal(l.RawIssuer, issuer.RawSubject) &&
		issuer.CheckSignature(l.SignatureAlgorithm, l.RawTBSRevocationList, l.Signature) == nil
}

// keepListsOf takes over the lists that t has no successor of, so that a bad list lets nobody back in.
func (t *trust) keepListsOf(old *trust) {
	usable := t.lists
	for _, list := range old.lists {
		succeeds := func(l *revocationList) bool {
			return bytes.Equal(l.RawIssuer, list.RawIssuer) && bytes.Equal(l.AuthorityKeyId, list.AuthorityKeyId)
		}
		if !slices.ContainsFunc(usable, succeeds) {
			t.lists = append(t.lists, list)
		}
	}
}

// verify returns a path from the first certificate of a chain, which is not empty, to an authority.
func (t *trust) verify(chain []*x509.Certificate, usage x509.ExtKeyUsage, now time.Time) ([]*x509.Certificate, error) {
	intermediates, _ := contents{certificates: chain}.pool() // it fails only for an empty chain
	paths, err := chain[0].Verify(x509.VerifyOptions{
		Roots: t.authorities, Intermediates: intermediates, CurrentTime: now, KeyUsages: []x509.ExtKeyUsage{usage},
	})
	if err != nil {
		return nil, err
	}
	return t.unrevoked(paths)
}

// checkHandshake adds the revocation lists to what package tls has verified.
func (t *trust) checkHandshake(state tls.ConnectionState) error {
	_, err := t.unrevoked(state.VerifiedChains)
	return err
}

// unrevoked returns the first of the verified paths that has no revoked certificate. Without any
// paths, as for a client that has no certificate, there is no error.
func (t *trust) unrevoked(paths [][]*x509.Certificate) (_ []*x509.Certificate, err error) {
	for _, path := range paths {
		i := slices.IndexFunc(path, func(c *x509.Certificate) bool { return t.hasRevoked(c, path) })
		if i < 0 {
			return path, nil
		}
		err = fmt.Errorf("the certificate of %.200q with serial number %X has been revoked", path[i].Subject, path[i].SerialNumber)
	}
	return nil, err
}

// hasRevoked reports whether a certificate of a verified path is in a list of its issuer's. If the
// truststore holds the certificate itself and not that issuer, the issuer's name is enough.
func (t *trust) hasRevoked(c *x509.Certificate, path []*x509.Certificate) bool {
	return slices.ContainsFunc(t.lists, func(list *revocationList) bool {
		if !bytes.Equal(list.RawIssuer, c.RawIssuer) || !list.serials[c.SerialNumber.String()] {
			return false
		}
		for _, issuer := range slices.Concat(path, t.certificates) {
			if bytes.Equal(issuer.RawSubject, c.RawIssuer) && c.CheckSignatureFrom(issuer) == nil {
				return list.isSignedBy(issuer)
			}
		}
		return true
	})
}
