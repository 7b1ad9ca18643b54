package protocol

// A BalanceAction is what a [BalanceRequest] asks for.
type BalanceAction string

// The first needs the right to describe the cluster, and the others to alter it.
const (
	BalanceStatus    BalanceAction = "status"     // only the report
	BalanceStep      BalanceAction = "step"       // start the next moves, even if balancing is off
	BalanceDrain     BalanceAction = "drain"      // of Brokers
	BalanceUndrain   BalanceAction = "undrain"    // likewise
	BalanceSetFactor BalanceAction = "set_factor" // of Topic
	BalanceUnpin     BalanceAction = "unpin"      // likewise
)

// A BalanceRequest that names brokers or a topic gets a report of only the moves in progress and
// the required ones, and only of the partitions that those have.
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
	Changed      bool          `json:"changed"` // or, in a dry run, would have
	Report       BalanceReport `json:"report"`
}

// A BalanceReport says what each broker holds, and which moves remain.
type BalanceReport struct {
	Automatic bool          `json:"automatic"`
	Paused    string        `json:"paused,omitempty"` // why the brokers cannot be evened out now
	Brokers   []BrokerShare `json:"brokers"`
	Running   int           `json:"running"`
	Waiting   int           `json:"waiting"`
	Blocked   int           `json:"blocked"`
	Moves     []Move        `json:"moves"` // the first thousand in each state
}

// A BrokerShare counts preferred leaders. The planned numbers hold once the moves are made.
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

// A MoveState says how far a [Move] has come.
type MoveState string

// A waiting move starts when its turn comes, and a blocked one only once its obstacle is gone.
const (
	MoveRunning MoveState = "running"
	MoveWaiting MoveState = "waiting"
	MoveBlocked MoveState = "blocked"
)
