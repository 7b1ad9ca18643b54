package auth

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/pbkdf2"
	"crypto/sha1"
	"crypto/sha256"
	"crypto/sha512"
	"crypto/x509/pkix"
	"encoding/asn1"
	"errors"
	"fmt"
	"hash"
	"slices"

	pkcs12 "software.sslmate.com/src/go-pkcs12"

	"github.com/ottla-dev/ottla/config"
)

func parsePKCS12(data []byte, password config.Secret) (storeContents, error) {
	if certificates, err := pkcs12.DecodeTrustStore(data, string(password)); err == nil {
		return storeContents{certificates: certificates}, nil
	}
	key, leaf, others, err := pkcs12.DecodeChain(data, string(password))
	if err != nil {
		return storeContents{}, fmt.Errorf("%w; check its password, and that it holds one key or only what keytool -importcert added", err)
	}
	return storeContents{key: key, certificates: append(others, leaf)}, nil
}

// trustedInPKCS12 returns the certificates that Java trusts in a store: those that keytool -importcert
// has given Java's trust attribute, and the certificate of the store's key, if it has one. The issuers of
// that certificate are not trusted.
//
// The pkcs12 library checks the file and its password. For a store with a key it does not say which
// certificates have the attribute, so the rest of this file parses the store to find out.
func trustedInPKCS12(data []byte, password config.Secret) (storeContents, error) {
	all, err := parsePKCS12(data, password)
	if err != nil || all.key == nil {
		return all, err
	}
	own, err := all.chain()
	if err != nil {
		return storeContents{}, err
	}
	flagged, err := javaTrustedCertificates(data, string(password))
	if errors.Is(err, errOldEncryption) && hasNoTrustAttribute(data, string(password)) {
		err = nil
	}
	var trusted storeContents
	for _, der := range append(flagged, own.Leaf.Raw) {
		err = errors.Join(err, trusted.addCertificate(der))
	}
	return trusted, err
}

// hasNoTrustAttribute reports whether no certificate has Java's trust attribute. It relies on
// pkcs12.ToPEM, which fails for a store with any attribute that it has no name for.
func hasNoTrustAttribute(data []byte, password string) bool {
	_, err := pkcs12.ToPEM(data, password) //nolint:staticcheck // deprecated for its output, which is not used
	return err == nil
}

var errOldEncryption = errors.New("it is a keystore whose old encryption hides which certificates are trusted: " +
	"convert it with Java 17's keytool -importkeystore, or put the authorities in a truststore of their own")

// maxIterations is the most PBKDF2 iterations that a store may ask for. Java has the same limit.
const maxIterations = 5_000_000

// The object identifiers of RFC 7292, RFC 8018 and Java's PKCS12KeyStore.
const (
	oidPlainData      = "1.2.840.113549.1.7.1"
	oidCertificateBag = "1.2.840.113549.1.12.10.1.3"
	oidPBES2          = "1.2.840.113549.1.5.13"
	oidTrustedByJava  = "2.16.840.1.113894.746875.1.1"
)

// These types mirror the ASN.1 structures of the same names in those RFCs, up to the last field that is
// needed.
type (
	contentInfo struct {
		Type    asn1.ObjectIdentifier
		Content asn1.RawValue `asn1:"tag:0,explicit"`
	}
	safeBag struct {
		Type       asn1.ObjectIdentifier
		Value      asn1.RawValue  `asn1:"tag:0,explicit"`
		Attributes []bagAttribute `asn1:"set,optional"`
	}
	bagAttribute struct{ Type asn1.ObjectIdentifier }
	certBag      struct {
		Type asn1.ObjectIdentifier
		DER  []byte `asn1:"tag:0,explicit"`
	}
	encryptedData struct {
		Version int
		Info    struct {
			Type      asn1.ObjectIdentifier
			Algorithm pkix.AlgorithmIdentifier
			Content   []byte `asn1:"tag:0"`
		}
	}
	pbes2Params struct {
		KDF struct {
			Type   asn1.ObjectIdentifier
			Params struct {
				Salt       []byte
				Iterations int
				KeyLength  int                      `asn1:"optional"`
				PRF        pkix.AlgorithmIdentifier `asn1:"optional"`
			}
		}
		Cipher struct {
			Type asn1.ObjectIdentifier
			IV   []byte
		}
	}
)

func decodeASN1[T any](der []byte) (value T, err error) {
	_, err = asn1.Unmarshal(der, &value)
	return value, err
}

// javaTrustedCertificates returns, in DER, the certificates that have Java's trust attribute.
func javaTrustedCertificates(data []byte, password string) (trusted [][]byte, err error) {
	pfx, err := decodeASN1[struct {
		Version int
		Safe    contentInfo
	}](data)
	if err != nil {
		return nil, err
	}
	safes, err := decodeContent[[]contentInfo](pfx.Safe, password)
	if err != nil {
		return nil, err
	}
	isTrustAttribute := func(a bagAttribute) bool { return a.Type.String() == oidTrustedByJava }
	for _, safe := range safes {
		bags, err := decodeContent[[]safeBag](safe, password)
		if err != nil {
			return nil, err
		}
		for _, bag := range bags {
			if bag.Type.String() != oidCertificateBag || !slices.ContainsFunc(bag.Attributes, isTrustAttribute) {
				continue
			}
			certificate, err := decodeASN1[certBag](bag.Value.Bytes)
			if err != nil {
				return nil, err
			}
			trusted = append(trusted, certificate.DER)
		}
	}
	return trusted, nil
}

func decodeContent[T any](info contentInfo, password string) (value T, err error) {
	var der []byte
	if info.Type.String() == oidPlainData {
		der, err = decodeASN1[[]byte](info.Content.Bytes)
	} else {
		der, err = decrypt(info.Content.Bytes, password)
	}
	if err != nil {
		return value, err
	}
	return decodeASN1[T](der)
}

// decrypt decrypts PBES2 content. It does not remove the padding, since the DER before it states its own
// length.
func decrypt(der []byte, password string) ([]byte, error) {
	data, err := decodeASN1[encryptedData](der)
	if err != nil {
		return nil, err
	}
	if data.Info.Algorithm.Algorithm.String() != oidPBES2 {
		return nil, errOldEncryption
	}
	params, err := decodeASN1[pbes2Params](data.Info.Algorithm.Parameters.FullBytes)
	if err != nil {
		return nil, err
	}
	kdf, iv, content := params.KDF.Params, params.Cipher.IV, data.Info.Content
	prf := map[string]func() hash.Hash{
		"": sha1.New, "1.2.840.113549.2.7": sha1.New, "1.2.840.113549.2.9": sha256.New, "1.2.840.113549.2.11": sha512.New,
	}[kdf.PRF.Algorithm.String()]
	keyBytes := map[string]int{
		"2.16.840.1.101.3.4.1.2": 16, "2.16.840.1.101.3.4.1.22": 24, "2.16.840.1.101.3.4.1.42": 32,
	}[params.Cipher.Type.String()]
	if prf == nil || keyBytes == 0 || len(iv) != aes.BlockSize || len(content)%aes.BlockSize != 0 {
		return nil, errors.New("its certificates are not encrypted with PBKDF2 and AES-CBC")
	}
	if kdf.Iterations > maxIterations {
		return nil, fmt.Errorf("its password is hashed more than %d times", maxIterations)
	}
	key, err := pbkdf2.Key(prf, password, kdf.Salt, kdf.Iterations, keyBytes)
	if err != nil {
		return nil, err
	}
	block, _ := aes.NewCipher(key) // the length is one of AES's
	plain := make([]byte, len(content))
	cipher.NewCBCDecrypter(block, iv).CryptBlocks(plain, content)
	return plain, nil
}
