package bench

import "slices"

// workloads returns all that make bench runs, in the order of the report.
func workloads() []workload {
	return slices.Concat(
		saturatingWorkloads(),
		trickleWorkloads(),
		[]workload{transactionWorkload(), fanOutWorkload(), startWorkload()},
		partitionWorkloads(),
		perfTestWorkloads(),
		[]workload{enduranceWorkload()},
	)
}
