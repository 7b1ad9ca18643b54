package config

import (
	"cmp"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

// A Voter is an entry of controller.quorum.voters: one of the quorum's initial voters.
type Voter struct {
	ID      int32
	Address string
}

const (
	listenersName   = "listeners"
	advertisedName  = "advertised.listeners"
	controllersName = "controller.listener.names"
	votersName      = "controller.quorum.voters"
	bootstrapName   = "controller.quorum.bootstrap.servers"
	rolesName       = "process.roles"
	metricsName     = "ottla.metrics.listen"

	metricsDefaultName = "ottla.metrics.default.listen"

	defaultListener = "PLAINTEXT://localhost:9092"
)

// readTopology reads the settings that say who this node is, where it listens and where it keeps its
// data. Their defaults and checks depend on one another, so the order of the steps matters.
func (c *Config) readTopology() error {
	for _, step := range []func() error{
		c.readQuorum, c.readListeners, c.readAdvertised, c.readRoles,
		c.readInterBroker, c.readProtections, c.readMetrics, c.readDirectories,
	} {
		if err := step(); err != nil {
			return err
		}
	}
	c.dropOwnBootstrap()
	if c.IsController && len(c.Voters) <= 1 && len(c.BootstrapServers) == 0 {
		c.derived["group.initial.rebalance.delay.ms"] = "0"
	}
	return nil
}

func (c *Config) hasQuorum() bool { return len(c.Voters)+len(c.BootstrapServers) > 0 }

// dropOwnBootstrap clears a list of bootstrap servers that names only this node, as in Kafka's sample
// file. The node then creates a new quorum, instead of waiting to join one.
func (c *Config) dropOwnBootstrap() {
	i := slices.IndexFunc(c.Listeners, func(l Listener) bool { return l.Controller })
	if i < 0 || len(c.BootstrapServers) != 1 {
		return
	}
	l := &c.Listeners[i]
	host, port, _ := splitAddress(c.BootstrapServers[0])
	isLocalhost := func(h string) bool { return h == "localhost" || h == "127.0.0.1" || h == "::1" }
	bound := host == l.Host || isLocalhost(host) && (isLocalhost(l.Host) || isWildcard(l.Host))
	// A controller listener without a host of its own can be reached under the host that another
	// listener advertises.
	sharesHost := l.AdvertisedHost == "" &&
		slices.ContainsFunc(c.Listeners, func(other Listener) bool { return other.AdvertisedHost == host })
	if port == l.Port && (bound || sharesHost) || port == l.AdvertisedPort && host == l.AdvertisedHost {
		l.AdvertisedHost = cmp.Or(l.AdvertisedHost, host)
		c.BootstrapServers = nil
	}
}

func (c *Config) readQuorum() error {
	for _, item := range c.static[votersName].list() {
		idText, address, _ := strings.Cut(item, "@")
		id, idErr := strconv.ParseUint(idText, 10, 31)
		if idErr != nil || !isDialable(address) {
			return invalid(votersName, "has %q, but each voter must be id@host:port, "+
				"such as 1@node1:9093", truncate(item))
		}
		for _, v := range c.Voters {
			if v.ID == int32(id) || v.Address == address {
				return invalid(votersName, "repeats the id or the address of %q: "+
					"each voter needs its own", truncate(item))
			}
		}
		c.Voters = append(c.Voters, Voter{int32(id), address})
	}
	c.BootstrapServers = c.static[bootstrapName].list()
	for _, address := range c.BootstrapServers {
		if !isDialable(address) {
			return invalid(bootstrapName, "has %q, but each server must be host:port, "+
				"such as node1:9093", truncate(address))
		}
	}

	id, given := c.get("node.id")
	if !given && c.hasQuorum() {
		return invalid("node.id", "is not set, and each node of a cluster needs its own")
	}
	if old, ok := c.static["broker.id"]; ok && old != id {
		return invalid("broker.id", "is %s but node.id is %s: remove broker.id", old, id)
	}
	c.NodeID = int32(id.int64())
	c.derived["node.id"], c.derived["broker.id"] = id, id
	return nil
}

func controllerNames(given value) []string {
	if names := splitList(strings.ToUpper(string(given))); len(names) > 0 {
		return names
	}
	return []string{"CONTROLLER"}
}

func (c *Config) readListeners() error {
	bound := c.static[listenersName]
	if bound == "" {
		advertised, err := parseListeners(advertisedName, c.static[advertisedName])
		if err != nil {
			return err
		}
		// Bind the advertised ports on every interface, as Kafka's container images do, so that the
		// advertised addresses can be reached.
		for i := range advertised {
			advertised[i].Host = ""
		}
		bound = value(cmp.Or(formatListeners(advertised), defaultListener))
		c.derived[listenersName] = bound
	}
	listeners, err := parseListeners(listenersName, bound)
	if err != nil {
		return err
	}
	for i, l := range listeners {
		for _, other := range listeners[:i] {
			if l.Port != 0 && l.Port == other.Port && overlap(l.Host, other.Host) {
				return invalid(listenersName, "binds port %d for both %s and %s: "+
					"give each its own", l.Port, other.Name, l.Name)
			}
		}
		l.Controller = slices.Contains(controllerNames(c.static[controllersName]), l.Name)
		l.AdvertisedPort = l.Port
		if !isWildcard(l.Host) {
			l.AdvertisedHost = l.Host
		}
		c.Listeners = append(c.Listeners, l)
	}
	return nil
}

func (c *Config) readAdvertised() error {
	// By default, the controller listener advertises this node's address in controller.quorum.voters,
	// because the other voters use that one.
	controller := slices.IndexFunc(c.Listeners, func(l Listener) bool { return l.Controller })
	if voter := c.ownVoter(); voter >= 0 && controller >= 0 {
		l := &c.Listeners[controller]
		l.AdvertisedHost, l.AdvertisedPort, _ = splitAddress(c.Voters[voter].Address)
	}
	advertised, err := parseListeners(advertisedName, c.static[advertisedName])
	if err != nil {
		return err
	}
	for _, a := range advertised {
		i := slices.IndexFunc(c.Listeners, func(l Listener) bool { return l.Name == a.Name })
		if i < 0 {
			return invalid(advertisedName, "names %s, which is not in listeners: "+
				"add it there or remove it here", a.Name)
		}
		if a.Host != "" && isWildcard(a.Host) {
			return invalid(advertisedName, "gives %s the host %s, which no client can connect to: "+
				"use this machine's name or address", a.Name, a.Host)
		}
		l := &c.Listeners[i]
		l.AdvertisedHost, l.AdvertisedPort = cmp.Or(a.Host, l.AdvertisedHost), cmp.Or(a.Port, l.Port)
	}
	return nil
}

func (c *Config) ownVoter() int {
	return slices.IndexFunc(c.Voters, func(v Voter) bool { return v.ID == c.NodeID })
}

func (c *Config) readRoles() error {
	isVoter := c.ownVoter() >= 0
	forQuorum := slices.ContainsFunc(c.Listeners, func(l Listener) bool { return l.Controller })
	forClients := slices.ContainsFunc(c.Listeners, func(l Listener) bool { return !l.Controller })
	c.derived[rolesName] = "broker"
	if !c.hasQuorum() || isVoter || len(c.Voters) == 0 && forQuorum {
		c.derived[rolesName] = "broker,controller"
	}
	roles, _ := c.get(rolesName)
	c.IsBroker, c.IsController = roles.has("broker"), roles.has("controller")

	switch {
	case !c.IsController && !c.hasQuorum():
		return invalid(rolesName, "lacks controller, so the node needs a quorum to join: set %s or %s",
			votersName, bootstrapName)
	case !c.IsController && isVoter:
		return invalid(rolesName, "lacks controller, but node %d is in %s: "+
			"add the role or change node.id", c.NodeID, votersName)
	case c.IsController && len(c.Voters) > 0 && !isVoter:
		return invalid(votersName, "lacks this node (%d), which is a controller: "+
			"add it, or set process.roles=broker", c.NodeID)
	case !c.IsController && forQuorum:
		return invalid(listenersName, "has a controller listener, but this node is only a broker: "+
			"remove the listener, or make the node a controller")
	case c.IsController && !forQuorum &&
		(!c.IsBroker || len(c.Voters) > 1 || len(c.BootstrapServers) > 0):
		return invalid(listenersName, "has no controller listener, which this node needs: "+
			"add one such as %q", truncate(controllerNames(c.static[controllersName])[0])+"://:9093")
	case c.IsBroker && !forClients:
		return invalid(listenersName, "has only controller listeners, but this node is a broker: "+
			"add one such as PLAINTEXT://:9092")
	case !c.IsBroker && forClients:
		return invalid(listenersName, "has a client listener, but this node is only a controller: "+
			"remove it, or name it in %s", controllersName)
	}
	return nil
}

func (c *Config) readInterBroker() error {
	const name = "inter.broker.listener.name"
	if !c.IsBroker {
		return nil
	}
	var names []string
	for _, l := range c.Listeners {
		if !l.Controller {
			names = append(names, l.Name)
		}
	}
	c.derived[name] = value(names[max(0, slices.Index(names, cmp.Or(string(c.static[brokerProtocolName]), plaintext)))])
	v, _ := c.get(name)
	c.InterBrokerListener = strings.ToUpper(string(v))
	if !slices.Contains(names, c.InterBrokerListener) {
		return invalid(name, "is %q but must be one of the client listeners: %s",
			truncate(string(v)), strings.Join(names, ", "))
	}
	return nil
}

func (c *Config) readMetrics() error {
	name := metricsDefaultName
	c.derived[name] = value(joinAddress(c.Listeners[0].Host, 9644))
	c.derived[metricsName], _ = c.get(name)
	_, c.MetricsArePublic = c.get(metricsName)
	if c.MetricsArePublic {
		name = metricsName
	}
	v, given := c.get(name)
	c.MetricsListenIsDefault = !given
	// YAML 1.1 tools rewrite a bare "off" as "false".
	if strings.EqualFold(string(v), "off") || v == "false" {
		return nil
	}
	host, port, err := splitAddress(string(v))
	if err != nil {
		return invalid(name, "is %q but must be host:port or off: %v", truncate(string(v)), err)
	}
	c.MetricsListen = joinAddress(host, port)
	return nil
}

func (c *Config) readDirectories() error {
	dirs, _ := c.get("log.dirs")
	for _, dir := range dirs.list() {
		dir = filepath.Clean(dir)
		if slices.Contains(c.LogDirs, dir) {
			return invalid("log.dirs", "names %q twice: remove one", truncate(dir))
		}
		c.LogDirs = append(c.LogDirs, dir)
	}
	if len(c.LogDirs) == 0 {
		return invalid("log.dirs", "is empty but must name a directory")
	}
	c.derived["log.dirs"] = dirs
	c.MetadataDir = filepath.Clean(cmp.Or(string(c.static["metadata.log.dir"]), c.LogDirs[0]))
	return nil
}
