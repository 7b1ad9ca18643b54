package security

import (
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/compat-tests/internal/credentials"
	"github.com/ottla-dev/ottla/compat-tests/internal/drive"
	"github.com/ottla-dev/ottla/compat-tests/internal/harness"
	"github.com/ottla-dev/ottla/protocol"
)

func TestAKeystoreAsTruststoreDoesNotTrustTheIssuerOfItsKey(t *testing.T) {
	t.Parallel()
	public, private := credentials.NewAuthority(t, "public"), credentials.NewAuthority(t, "private")
	node, store := public.Issue(t, "node", time.Hour), filepath.Join(t.TempDir(), "node.p12")
	drive.Run(t, exec.Command("openssl", "pkcs12", "-export", "-inkey", node.KeyFile, "-in", node.File,
		"-certfile", public.File, "-passout", "pass:store-secret", "-out", store))
	drive.Run(t, exec.Command("keytool", "-importcert", "-noprompt", "-alias", "clients", "-file", private.File,
		"-keystore", store, "-storepass", "store-secret"))
	_, address := startWithListener(t, harness.Selected(), "SSL", map[string]string{
		"ssl.keystore.location": store, "ssl.keystore.password": "store-secret", "ssl.keystore.type": "PKCS12",
		"ssl.truststore.location": store, "ssl.truststore.password": "store-secret", "ssl.truststore.type": "PKCS12",
		"ssl.client.auth": "required",
	})
	for name, c := range map[string]struct {
		own      *credentials.Certificate
		accepted bool
	}{
		"from the authority that was imported": {private.Issue(t, "app", time.Hour), true},
		"that is the node's own":               {node, true},
		"from the issuer of the node's":        {public.Issue(t, "stranger", time.Hour), false},
	} {
		client := connectTo(t, address, credentials.ClientTLS(c.own, public))
		if _, err := protocol.Request[kmsg.Response](client.Client, kmsg.NewPtrApiVersionsRequest()); (err == nil) != c.accepted {
			t.Errorf("a certificate %s gave %v", name, err)
		}
	}
}
