package metadata

// A Feature is one of Kafka's features at a level (KIP-584).
type Feature struct {
	Name  string
	Level int16
}

// FixedFeatures are Kafka's features that every cluster has, each at one level. Clients take up a
// newer protocol on seeing them, and the older protocols are served all the same.
func FixedFeatures() []Feature {
	return []Feature{
		{"group.version", 1},
		{"transaction.version", 2},
	}
}

// FixedLevel looks a name up in FixedFeatures.
func FixedLevel(name string) (level int16, ok bool) {
	for _, f := range FixedFeatures() {
		if f.Name == name {
			return f.Level, true
		}
	}
	return 0, false
}
