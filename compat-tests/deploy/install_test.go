package deploy_test

import (
	"crypto/sha256"
	"debug/elf"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/ottla-dev/ottla/compat-tests/internal/drive"
)

// clone returns a directory named ottla with what is committed, and nothing else.
func clone(t *testing.T) string {
	dir := filepath.Join(t.TempDir(), "ottla")
	drive.Run(t, command("", nil, "git", "clone", "--quiet", inRepository(t, "."), dir))
	return dir
}

// quickStart types a block of the README that ends by starting a broker, and then the block that
// uses it. It needs the default ports.
func quickStart(t *testing.T, dir string, variables []string, install string) {
	drive.Run(t, drive.Pinned("kcat", "-V"))
	lines := strings.Split(install, "\n")
	lines[len(lines)-1] = "exec " + lines[len(lines)-1] // so that the broker ends with the test
	for _, address := range []string{"localhost:9092", "localhost:9644"} {
		probe, err := net.Listen("tcp", address)
		if err != nil {
			t.Fatalf("the quick start needs %s: %v", address, err)
		}
		probe.Close()
	}
	broker := drive.Start(t, shell(dir, variables, strings.Join(lines, "\n")))
	awaitOutput(t, broker, "Ottla is ready on localhost:9092")
	if strings.Contains(broker.Stderr(), "level=WARN") {
		t.Fatalf("the start was not clean:\n%s", broker.Stderr())
	}
	wantAll(t, "\n"+drive.Run(t, shell(dir, variables, codeBlock(t, "README.md", "kcat -P"))),
		"\nhello\n", `messagesin_total{topic="greetings"} 1`+"\n")
	broker.Stop()
}

func TestTheQuickStartFromAFreshClone(t *testing.T) {
	dir, bin := clone(t), t.TempDir()
	quickStart(t, dir, []string{"GOBIN=" + bin, "PATH=" + bin + ":" + os.Getenv("PATH")}, codeBlock(t, "README.md", "go install"))
	if changes := drive.Run(t, command(dir, nil, "git", "status", "--porcelain")); changes != "" {
		t.Errorf("the quick start left this for git:\n%s", changes)
	}
}

func TestTheQuickStartFromAnArchive(t *testing.T) {
	dir := t.TempDir()
	drive.Run(t, command(inRepository(t, "."), nil, "make", "dist", "DIST="+dir, "VERSION=v1.2.3",
		"PLATFORMS="+runtime.GOOS+"/"+runtime.GOARCH))
	name := "ottla-v1.2.3-" + runtime.GOOS + "-" + runtime.GOARCH
	sum := sha256.Sum256([]byte(read(t, filepath.Join(dir, name+".tar.gz"))))
	wantAll(t, read(t, filepath.Join(dir, "SHA256SUMS")), fmt.Sprintf("%x  %s.tar.gz\n", sum, name))

	quickStart(t, dir, nil, codeBlock(t, "README.md", "tar -xzf"))

	binary := filepath.Join(dir, name, "ottla")
	wantAll(t, drive.Run(t, command("", nil, binary, "version")), "ottla v1.2.3 ")
	wantAll(t, read(t, filepath.Join(dir, name, "LICENSE")), "Apache License")
	wantAll(t, read(t, filepath.Join(dir, name, "THIRD-PARTY-LICENSES")), "==== go: LICENSE", "==== go.etcd.io/raft/v3: LICENSE")
	if runtime.GOOS == "linux" {
		file, err := elf.Open(binary)
		drive.Must(t, err)
		defer file.Close()
		if file.Section(".interp") != nil {
			t.Error("the binary is not static")
		}
	}
}

func TestAnotherModuleUsesBrokertestAsItsPageSays(t *testing.T) {
	const page = "docs/guides/go-tests.md"
	dir := filepath.Join(filepath.Dir(clone(t)), "shop")
	write(t, filepath.Join(dir, "shop.go"), read(t, "testdata/shop.go"))
	write(t, filepath.Join(dir, "shop_test.go"), "package shop\nimport \"testing\"\n"+codeBlock(t, page, "func TestOrders"))
	script := "go mod init example.com/shop\n" + codeBlock(t, page, "go mod edit") + "\ngo test -v -vet=off"
	wantAll(t, drive.Run(t, shell(dir, nil, script)), "--- PASS: TestOrdersSurviveACrash")
}

func TestTheSystemdUnitStartsANodeWithTheSampleSettings(t *testing.T) {
	const unit, sample = "config/deploy/ottla.service", "config/deploy/server.properties"
	dir, address := t.TempDir(), drive.FreeAddr(t)
	state := "/var/lib/" + find(t, unit, `^StateDirectory=(.+)`) // which alone the service may write
	moved := strings.NewReplacer("/usr/local/bin/ottla", ottlaBinary(t), "/etc/ottla", dir, state, dir+"/state", "localhost:9092", address)
	write(t, filepath.Join(dir, "server.properties"), moved.Replace(read(t, inRepository(t, sample))))

	node := drive.Start(t, shell(dir, nil, "exec "+moved.Replace(find(t, unit, `^ExecStart=(.+)`))+" --metrics-listen off"))
	awaitOutput(t, node, "Ottla is ready on "+address)
	wantAll(t, read(t, filepath.Join(dir, "state", "meta.properties")), "node.id=1")

	t.Run("verify", func(t *testing.T) {
		write(t, filepath.Join(dir, "ottla.service"), moved.Replace(read(t, inRepository(t, unit))))
		drive.Must(t, os.Chmod(filepath.Join(dir, "ottla.service"), 0o644))
		verify := command(dir, nil, "systemd-analyze", "verify", "./ottla.service")
		if verify.Err != nil {
			t.Skip("this system has no systemd")
		}
		// It exits with 0 on a misspelt key, and also complains about the system's own units.
		if output, err := verify.CombinedOutput(); err != nil || strings.Contains(string(output), "ottla.service") {
			t.Errorf("%v\n%s", err, output)
		}
	})
}
