package metrics

import (
	"github.com/ottla-dev/ottla/controller"
	"github.com/ottla-dev/ottla/controller/metadata"
)

// balance reports from the active controller only, and 0 elsewhere, like the cluster's other totals.
func (s *scrape) balance(quorum controller.Status, image *metadata.Image) {
	if !quorum.Active {
		image = metadata.Empty()
	}
	moves := map[metadata.MoveReason]int64{}
	var draining, undrained int64
	for _, broker := range image.Brokers() {
		draining += count(broker.Draining)
	}
	for topic := range image.Topics() {
		for _, p := range topic.Partitions() {
			if p.Reassigning() {
				moves[p.Move]++
			}
			for i := 0; draining > 0 && i < len(p.Replicas); i++ {
				broker := image.Broker(p.Replicas[i])
				undrained += count(broker != nil && broker.Draining)
			}
		}
	}
	inProgress := s.gauge("ottla_balance_moves", "Partitions whose replicas are being moved.", "reason")
	for reason := range metadata.MoveLeaders {
		inProgress(moves[reason], reason.String())
	}
	s.gauge("ottla_balance_draining_brokers", "Brokers that are being drained, or have been.")(draining)
	s.gauge("ottla_balance_draining_replicas", "Replicas that are still on those brokers.")(undrained)
}
