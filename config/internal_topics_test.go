package config

import "testing"

func TestEachInternalTopicIsFoundByItsNameAndItsKeyType(t *testing.T) {
	c := mustNew(t, "")
	for _, row := range internalTopics {
		if !IsInternalTopic(row.Name) {
			t.Errorf("%s is not internal", row.Name)
		}
		if row.Coordinator == nil {
			continue
		}
		if found, _ := CoordinatorTopic(row.Coordinator.KeyType); found.Name != row.Name {
			t.Errorf("the key type of %s leads to %q", row.Name, found.Name)
		}
		shape, ok := c.InternalTopicShape(row.Name)
		if err := ValidateTopic(shape.Settings); !ok || shape.Partitions <= 0 || err != nil {
			t.Errorf("%s cannot be created with %+v: %v", row.Name, shape, err)
		}
	}
}

func TestTheShareStateTopicIsOnlyReserved(t *testing.T) {
	const shareKeyType = 2
	_, coordinated := CoordinatorTopic(shareKeyType)
	_, shaped := mustNew(t, "").InternalTopicShape("__share_group_state")
	if !IsInternalTopic("__share_group_state") || coordinated || shaped {
		t.Errorf("coordinated: %t, shaped: %t", coordinated, shaped)
	}
}

func TestOnlyTheCoordinatorsTopicsMayUseTheReserve(t *testing.T) {
	c := mustNew(t, "")
	for name, want := range map[string]bool{
		"__consumer_offsets": true, "__transaction_state": true,
		"__share_group_state": false, "__other": false, "orders": false,
	} {
		if got := c.NamedTopic(name, nil).Essential; got != want {
			t.Errorf("%s: essential is %t", name, got)
		}
	}
}
