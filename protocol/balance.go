package protocol

// A BalanceAction is what a [BalanceRequest] asks for.
type BalanceAction string

// BalanceStatus needs Describe on the cluster, and the other actions need Alter.
const (
	BalanceStatus    BalanceAction = "status"     // only return the BalanceReport
	BalanceStep      BalanceAction = "step"       // start the next moves, even if balancing is off
	BalanceDrain     BalanceAction = "drain"      // move all replicas off Brokers
	BalanceUndrain   BalanceAction = "undrain"    // undo the drain of Brokers
	BalanceSetFactor BalanceAction = "set_factor" // set the replication factor of Topic to Factor
	BalanceUnpin     BalanceAction = "unpin"      // let the balancer move the pinned partitions of Topic
)

// A BalanceRequest is the body of a request of [BalanceKey]. If it names brokers or a topic, the reply's
// report covers only their partitions, and lists only the moves that are in progress or required.
type BalanceRequest struct {
	Action  BalanceAction `json:"action"`
	Brokers []int32       `json:"brokers,omitempty"`
	Topic   string        `json:"topic,omitempty"`
	Factor  int           `json:"factor,omitempty"`
	DryRun  bool          `json:"dry_run,omitempty"`
}

// A BalanceReply has a Kafka error code, or else the state after the action.
type BalanceReply struct {
	ErrorCode    int16         `json:"error_code"`
	ErrorMessage string        `json:"error_message,omitempty"`
	Changed      bool          `json:"changed"` // in a dry run, whether it would have changed anything
	Report       BalanceReport `json:"report"`
}

// A BalanceReport says how many replicas and leaders each broker has, and which moves remain.
type BalanceReport struct {
	Automatic bool          `json:"automatic"`
	Paused    string        `json:"paused,omitempty"` // why the brokers cannot be evened out now
	Brokers   []BrokerShare `json:"brokers"`
	Running   int           `json:"running"`
	Waiting   int           `json:"waiting"`
	Blocked   int           `json:"blocked"`
	Moves     []Move        `json:"moves"` // the first thousand in each state
}

// A BrokerShare is one broker's part of the replicas and of the preferred leaders. The planned numbers
// are those after all moves have been made.
type BrokerShare struct {
	ID              int32 `json:"id"`
	Up              bool  `json:"up"`
	Draining        bool  `json:"draining"`
	Replicas        int   `json:"replicas"`
	PlannedReplicas int   `json:"planned_replicas"`
	Leaders         int   `json:"leaders"`
	PlannedLeaders  int   `json:"planned_leaders"`
	Pinned          int   `json:"pinned"`
}

// A Move changes a partition's replicas, or their order.
type Move struct {
	Topic     string    `json:"topic"`
	Partition int32     `json:"partition"`
	From      []int32   `json:"from"`
	To        []int32   `json:"to"` // nil if none could be chosen
	Reason    string    `json:"reason"`
	State     MoveState `json:"state"`
	Obstacle  string    `json:"obstacle,omitempty"` // if it is blocked
}

// A MoveState says whether a [Move] has started.
type MoveState string

// A waiting move starts when earlier moves have finished. A blocked move cannot start until its obstacle
// is gone.
const (
	MoveRunning MoveState = "running"
	MoveWaiting MoveState = "waiting"
	MoveBlocked MoveState = "blocked"
)
