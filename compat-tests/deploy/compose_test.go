package deploy_test

import (
	"context"
	"maps"
	"regexp"
	"slices"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"

	"github.com/ottla-dev/ottla/compat-tests/internal/drive"
)

type service struct {
	Environment    map[string]string
	Ports, Volumes []string
}

// A network gives each port of each service a free one on loopback.
type network struct {
	t         *testing.T
	services  map[string]service
	addresses map[string]string
}

// resolve takes a host as a service writes it: none for itself, or localhost for a published port.
func (n network) resolve(from, host, port string) string {
	switch host {
	case "":
		host = from
	case "localhost":
		i := slices.IndexFunc(n.services[from].Ports, func(p string) bool { return strings.HasPrefix(p, "127.0.0.1:"+port+":") })
		if i < 0 {
			n.t.Fatalf("%s does not publish port %s", from, port)
		}
		host, port = from, strings.Split(n.services[from].Ports[i], ":")[2]
	}
	if _, ok := n.services[host]; !ok {
		n.t.Fatalf("%s names %s, which is no service", from, host)
	}
	if n.addresses[host+":"+port] == "" {
		n.addresses[host+":"+port] = drive.FreeAddr(n.t)
	}
	return n.addresses[host+":"+port]
}

func (n network) container(name string) *container {
	c := newContainer(n.t, ottlaBinary(n.t))
	address := regexp.MustCompile(`(://|@)([\w.-]*):(\d+)`)
	for variable, text := range n.services[name].Environment {
		c.variables = append(c.variables, variable+"="+address.ReplaceAllStringFunc(text, func(match string) string {
			m := address.FindStringSubmatch(match)
			return m[1] + n.resolve(name, m[2], m[3])
		}))
	}
	return c
}

func TestTheComposeFileStartsAClusterThatSurvivesANode(t *testing.T) {
	var file struct{ Services map[string]service }
	drive.Must(t, yaml.Unmarshal([]byte(read(t, inRepository(t, "compose.yaml"))), &file))
	n := network{t, file.Services, map[string]string{}}
	names := slices.Sorted(maps.Keys(n.services))
	var containers []*container
	for _, name := range names {
		containers = append(containers, n.container(name))
	}
	containers[0].variables = append(containers[0].variables, "KAFKA_CREATE_TOPICS=prices:2:3:compact")

	nodes := []*drive.Program{drive.Start(t, containers[0].cmd())}
	drive.Eventually(t, func(context.Context) error {
		output, err := containers[0].healthCheck().CombinedOutput()
		if err == nil {
			t.Fatal("a node without a quorum is healthy")
		}
		if strings.Contains(string(output), "waiting for the metadata quorum") {
			return nil
		}
		return err
	})
	nodes = append(nodes, drive.Start(t, containers[1].cmd()), drive.Start(t, containers[2].cmd()))
	for i, c := range containers {
		awaitOutput(t, nodes[i], "Ottla is ready")
		drive.Eventually(t, func(context.Context) error { return c.healthCheck().Run() })
		_, volume, _ := strings.Cut(n.services[names[i]].Volumes[0], ":")
		wantAll(t, read(t, c.root+volume+"/meta.properties"), "cluster.id=")
	}

	host := " --timeout 2m -b " + n.resolve(names[0], "localhost", "9092")
	ottla := func(line string) string { return drive.Run(t, containers[0].exec("/usr/local/bin/ottla "+line+host)) }
	drive.Eventually(t, func(context.Context) error {
		return containers[0].exec("/usr/local/bin/ottla topic describe prices" + host).Run()
	})
	wantAll(t, ottla("topic list -o json"), `"partitions": 2`, `"replicas": 3`)
	wantAll(t, ottla("topic describe prices"), "compact")
	ottla("cluster health --wait 2m")
	ottla("doctor")
	ottla("produce prices before --key a")
	nodes[2].Kill()
	ottla("produce prices after --key b")
	containers[2].start()
	ottla("cluster health --wait 2m")
	wantAll(t, ottla("consume prices"), "before\n", "after\n")
}
