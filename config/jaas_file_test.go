package config

import "testing"

const jaasFile = `// The brokers' own.
KafkaServer {
  ` + plainModule + `
    username="node" password="a//b" /* not
    a user */ user_node="a//b";
  ` + scramModule + `;
};
out.KafkaServer { ` + plainModule + `user_alice='zürich;}'; };
Client { org.apache.zookeeper.server.auth.DigestLoginModule required username="zk"; };
`

func setJAASFile(t *testing.T, environment, content string) {
	t.Helper()
	setEnvironment(t, environment)
	t.Setenv("KAFKA_OPTS", "-Xmx1g -Djava.security.auth.login.config="+writeFile(t, "jaas.conf", content)+" -Da=b")
}

func TestAJAASFileGivesEachListenerItsSection(t *testing.T) {
	for form, content := range savedForms(jaasFile, "KafkaServer", "required") {
		t.Run(form, func(t *testing.T) {
			setJAASFile(t, saslNode+"KAFKA_SASL_ENABLED_MECHANISMS=PLAIN,SCRAM-SHA-256", content)
			t.Setenv("KAFKA_LISTENER_NAME_CONTROLLER_PLAIN_SASL_JAAS_CONFIG", plainModule+"username=c password=q user_c=q;")
			c := mustLoad(t)
			wantUsers(t, c, "IN", map[string]string{Plain: "node=a//b", ScramSHA256: ""})
			wantUsers(t, c, "OUT", map[string]string{Plain: "alice=zürich;}", ScramSHA256: ""})
			wantUsers(t, c, "CONTROLLER", map[string]string{Plain: "c=q", ScramSHA256: ""})
			if own := c.Protection("IN").SASL.Own; own != (Credential{Plain, "node", "a//b"}) {
				t.Errorf("the node logs in as %#v", own)
			}
		})
	}
}

func TestAJAASFileThatCannotBeHonouredIsRefusedByLine(t *testing.T) {
	const (
		module = "\n" + plainModule + `user_a="hunter2";`
		mixed  = "KAFKA_LISTENERS=PLAINTEXT://:1,SASL_PLAINTEXT://:2"
	)
	for _, c := range [][3]string{
		{"", "KafkaServer {" + module + "};", "jaas.conf:2: this login module is a security setting that would not be honoured"},
		{mixed, "plaintext.KafkaServer {" + module + "};", "the listener PLAINTEXT does not use SASL"},
		{mixed, "other.KafkaServer {" + module + "};", "has no listener OTHER"},
		{mixed, "/*\n*/KafkaServer {\ncom.sun.security.auth.module.Krb5LoginModule required;};", "jaas.conf:3: Ottla cannot run"},
		{mixed, "KafkaServer {" + module + module + "};", "jaas.conf:3: the section already has"},
		{mixed, "KafkaServer {\n" + plainModule + `user_a="${hunter2}";};`, "jaas.conf:2: Ottla has no Java properties"},
		{mixed, "KafkaServer {\n" + plainModule + `user_a="hunter2" };`, "jaas.conf:2: expected CLASS"},
		{mixed, "KafkaServer {" + module, "jaas.conf:2: expected CLASS"},
		{mixed, module, "jaas.conf:2: expected a section"},
	} {
		setJAASFile(t, c[0], c[1])
		wantLoadError(t, c[1], c[2])
	}
}

func FuzzJAASFile(f *testing.F) {
	f.Add(jaasFile)
	f.Fuzz(func(t *testing.T, text string) {
		sections, err := parseJAASFile("f", text)
		if err != nil {
			wantError(t, text, err, "f:")
		}
		for _, entry := range sections[serverSection] {
			if _, err := parseJAAS(entry.text()); err != nil {
				t.Errorf("%q cannot be read back", entry.text())
			}
		}
	})
}
