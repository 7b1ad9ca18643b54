package protocol

// A DisksReply has a Kafka error code, or else the faults of disks that a broker knows of: those
// of its own log directories, and those of the controllers' metadata directories.
type DisksReply struct {
	ErrorCode int16       `json:"error_code"`
	Faults    []DiskFault `json:"faults"`
	// Stale says why the broker's metadata is stale, in which case it refuses Metadata requests. It is
	// empty otherwise.
	Stale string `json:"stale,omitempty"`
}

// A DiskFault is a directory that a node cannot use.
type DiskFault struct {
	Node int32         `json:"node"`
	Dir  string        `json:"dir"`
	Kind DiskFaultKind `json:"kind"`
}

// A DiskFaultKind says what is wrong with which kind of directory. There is no kind for a failed metadata
// directory, because its node stops.
type DiskFaultKind string

// The kinds of fault. A directory is stalled while its disk does not answer.
const (
	LogDirFailed       DiskFaultKind = "log_dir_failed"
	LogDirStalled      DiskFaultKind = "log_dir_stalled"
	MetadataDirStalled DiskFaultKind = "metadata_dir_stalled"
	// StrayDir is a directory with records that the broker has set aside.
	StrayDir DiskFaultKind = "stray_dir"
)
