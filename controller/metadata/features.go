package metadata

// A Feature is one of Kafka's features at a level (KIP-584).
type Feature struct {
	Name  string
	Level int16
}

// FixedFeatures are the Kafka features that every cluster reports, each at a fixed level. Clients switch
// to a newer protocol when they see them. The older protocols are still served.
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
