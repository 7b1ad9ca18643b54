package config

import "testing"

// FuzzTopicSettings covers the values that arrive over the wire, lists of replicas among them.
func FuzzTopicSettings(f *testing.F) {
	f.Add("leader.replication.throttled.replicas", "0:1,2:3")
	f.Add("cleanup.policy", "compact, delete")
	f.Add("min.cleanable.dirty.ratio", "0.25")
	c, _, _ := New(nil)
	f.Fuzz(func(t *testing.T, name, text string) {
		given := map[string]string{name: text}
		c.Topic(given)
		if ValidateTopic(given) != nil {
			return
		}
		described := map[string]string{}
		for _, e := range c.DescribeTopic(given) {
			described[e.Name] = *e.Value
		}
		if err := ValidateTopic(map[string]string{name: described[name]}); err != nil {
			t.Errorf("%q was accepted, but is described as %q: %v", text, described[name], err)
		}
	})
}
