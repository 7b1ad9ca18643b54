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

// A trustSet is the content of a truststore: the trusted authorities, and the certificate revocation
// lists (CRLs). It does not change once it is in use. The zero value trusts the system's authorities.
//
// The truststore need not hold the issuer of a CRL. That may be an intermediate that clients present, or
// an authority that has been removed. So a CRL's signature cannot always be checked on loading, and is
// checked for each certificate that the CRL names.
type trustSet struct {
	authorities  *x509.CertPool
	certificates []*x509.Certificate // those in authorities
	crls         []*revocationList
	// crlErr says why a CRL was left out. The rest of the truststore is still used. Otherwise one bad CRL
	// would keep an authority trusted that the operator has removed.
	crlErr error
}

// A revocationList is a CRL. It stays in effect after its next-update time, so that a revocation never
// lapses.
type revocationList struct {
	*x509.RevocationList
	serials map[string]bool
}

func parseTrust(data []byte, store config.Store) (*trustSet, error) {
	c, err := parseStore(data, store.Password, nil)
	if err != nil {
		return nil, err
	}
	t := &trustSet{certificates: c.certificates}
	t.authorities, err = c.pool()
	if err != nil {
		return nil, err
	}
	for i, der := range c.crls {
		if list, err := parseRevocationList(der, t.certificates); err != nil {
			t.crlErr = cmp.Or(t.crlErr, fmt.Errorf("its revocation list number %d %w", i+1, err))
		} else {
			t.crls = append(t.crls, list)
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
	if slices.ContainsFunc(authorities, list.namesIssuer) && !slices.ContainsFunc(authorities, list.isSignedBy) {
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

// namesIssuer reports whether the list says that it is from issuer. It compares the key ids as well as
// the names, since an authority may keep its name when it gets a new key.
func (l *revocationList) namesIssuer(issuer *x509.Certificate) bool {
	return bytes.Equal(l.RawIssuer, issuer.RawSubject) &&
		(l.AuthorityKeyId == nil || issuer.SubjectKeyId == nil || bytes.Equal(l.AuthorityKeyId, issuer.SubjectKeyId))
}

// isSignedBy checks the list's signature. It does not require the key usage cRLSign, because the operator
// has chosen this list, and a list can only take access away.
func (l *revocationList) isSignedBy(issuer *x509.Certificate) bool {
	return bytes.Equal(l.RawIssuer, issuer.RawSubject) &&
		issuer.CheckSignature(l.SignatureAlgorithm, l.RawTBSRevocationList, l.Signature) == nil
}

// keepCRLsOf copies from old each CRL whose issuer has no usable CRL in t. It is used when a new CRL is
// bad, so that revoked certificates do not become valid again.
func (t *trustSet) keepCRLsOf(old *trustSet) {
	usable := t.crls
	for _, list := range old.crls {
		succeeds := func(l *revocationList) bool {
			return bytes.Equal(l.RawIssuer, list.RawIssuer) && bytes.Equal(l.AuthorityKeyId, list.AuthorityKeyId)
		}
		if !slices.ContainsFunc(usable, succeeds) {
			t.crls = append(t.crls, list)
		}
	}
}

// verify returns a valid, unrevoked path from the first certificate of chain to an authority. chain must
// not be empty.
func (t *trustSet) verify(chain []*x509.Certificate, usage x509.ExtKeyUsage, now time.Time) ([]*x509.Certificate, error) {
	intermediates, _ := storeContents{certificates: chain}.pool() // it fails only for an empty chain
	paths, err := chain[0].Verify(x509.VerifyOptions{
		Roots: t.authorities, Intermediates: intermediates, CurrentTime: now, KeyUsages: []x509.ExtKeyUsage{usage},
	})
	if err != nil {
		return nil, err
	}
	return t.unrevoked(paths)
}

// checkHandshake checks the chains that package tls has verified against the CRLs.
func (t *trustSet) checkHandshake(state tls.ConnectionState) error {
	_, err := t.unrevoked(state.VerifiedChains)
	return err
}

// unrevoked returns the first of the verified paths that has no revoked certificate. Without any
// paths, as for a client that has no certificate, there is no error.
func (t *trustSet) unrevoked(paths [][]*x509.Certificate) (_ []*x509.Certificate, err error) {
	for _, path := range paths {
		i := slices.IndexFunc(path, func(c *x509.Certificate) bool { return t.hasRevoked(c, path) })
		if i < 0 {
			return path, nil
		}
		err = fmt.Errorf("the certificate of %.200q with serial number %X has been revoked", path[i].Subject, path[i].SerialNumber)
	}
	return nil, err
}

// hasRevoked reports whether a CRL from c's issuer lists c, which is part of the verified path. The CRL
// must be signed by that issuer. If the issuer's certificate is not at hand, as when the truststore holds
// c itself, a matching name is enough.
func (t *trustSet) hasRevoked(c *x509.Certificate, path []*x509.Certificate) bool {
	return slices.ContainsFunc(t.crls, func(list *revocationList) bool {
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
