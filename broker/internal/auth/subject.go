package auth

import (
	"encoding/asn1"
	"encoding/hex"
	"errors"
	"slices"
	"strings"
)

type attribute struct {
	Type  asn1.ObjectIdentifier
	Value asn1.RawValue
}

// An attributeSET is one relative distinguished name. The suffix SET makes package asn1 decode it as a
// set.
type attributeSET []attribute

// subjectName formats a certificate's subject by RFC 2253, exactly as Java does, since that is the text
// in existing ACLs and mapping rules. Package pkix would reorder the parts, and use other keywords.
func subjectName(der []byte) (string, error) {
	var sets []attributeSET
	if rest, err := asn1.Unmarshal(der, &sets); err != nil || len(rest) > 0 {
		return "", errors.New("the certificate's subject is malformed")
	}
	var parts []string
	for _, set := range slices.Backward(sets) {
		var members []string
		for _, a := range set {
			members = append(members, a.String())
		}
		parts = append(parts, strings.Join(members, "+"))
	}
	return strings.Join(parts, ","), nil
}

func (a attribute) String() string {
	name := a.Type.String()
	if keyword := keywordOf(name); keyword != "" {
		var text string
		if _, err := asn1.Unmarshal(a.Value.FullBytes, &text); err == nil {
			return keyword + "=" + escapeValue(text)
		}
		name = keyword
	}
	return name + "=#" + hex.EncodeToString(a.Value.FullBytes)
}

func keywordOf(oid string) string {
	return map[string]string{
		"2.5.4.3": "CN", "2.5.4.6": "C", "2.5.4.7": "L", "2.5.4.8": "ST", "2.5.4.9": "STREET", "2.5.4.10": "O",
		"2.5.4.11": "OU", "0.9.2342.19200300.100.1.25": "DC", "0.9.2342.19200300.100.1.1": "UID",
	}[oid]
}

func escapeValue(text string) string {
	lead, trail := len(text)-len(strings.TrimLeft(text, " \r")), len(strings.TrimRight(text, " \r"))
	var escaped strings.Builder
	for i, r := range text {
		if r == 0 {
			escaped.WriteString(`\00`)
			continue
		}
		if i < lead || i >= trail || strings.ContainsRune(`,=+<>#;"\`, r) {
			escaped.WriteByte('\\')
		}
		escaped.WriteRune(r)
	}
	return escaped.String()
}
