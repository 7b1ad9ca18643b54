package log

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/ottla-dev/ottla/protocol"

	"github.com/ottla-dev/ottla/internal/vfs"
)

const (
	catalogFile       = "ottla.catalog"
	catalogVersion    = 1
	amendmentsFile    = "ottla.amendments"
	amendmentsVersion = 1

	topicIDFile   = "partition.metadata"
	topicIDPrefix = "version: 0\ntopic_id: "

	unclean = -1
)

// A catalog lists the logs that have synced data, so that the loss of one is noticed. Every log
// directory has a copy that covers all of them, so the loss of a whole directory is noticed too.
type catalog struct {
	cleanEpoch int64 // the broker epoch of a clean stop; unclean while the broker runs
	logs       []ID
}

func (c catalog) encode() []byte {
	out := binary.BigEndian.AppendUint64(nil, uint64(c.cleanEpoch))
	for _, id := range c.logs {
		out = appendID(out, id)
	}
	return out
}

func decodeCatalog(payload []byte) (catalog, error) {
	var c catalog
	ok := len(payload) >= 8
	if ok {
		c.cleanEpoch, payload = int64(binary.BigEndian.Uint64(payload)), payload[8:]
	}
	for ok && len(payload) > 0 {
		var id ID
		id, payload, ok = cutID(payload)
		c.logs = append(c.logs, id)
	}
	if !ok {
		return catalog{}, fmt.Errorf("%s: %w", catalogFile, vfs.ErrDamaged)
	}
	return c, nil
}

// Amendments say which logs a catalog has gained (true) and lost (false) since it was written. With
// them, a change to a large catalog does not cost its size. Those that a crash leaves behind a newer
// catalog only put its entries back to what they were before that write.
type amendments map[ID]bool

func (a amendments) encode() []byte {
	var out []byte
	for _, id := range slices.SortedFunc(maps.Keys(a), compareIDs) {
		var listed byte
		if a[id] {
			listed = 1
		}
		out = appendID(append(out, listed), id)
	}
	return out
}

func decodeAmendments(payload []byte) (amendments, error) {
	a := amendments{}
	for len(payload) > 0 {
		id, rest, ok := cutID(payload[1:])
		if !ok || payload[0] > 1 {
			return nil, fmt.Errorf("%s: %w", amendmentsFile, vfs.ErrDamaged)
		}
		a[id], payload = payload[0] == 1, rest
	}
	return a, nil
}

func (c *catalog) amend(a amendments) {
	c.logs = slices.DeleteFunc(c.logs, func(id ID) bool { _, amended := a[id]; return amended })
	for id, listed := range a {
		if listed {
			c.logs = append(c.logs, id)
		}
	}
	slices.SortFunc(c.logs, compareIDs)
}

func appendID(out []byte, id ID) []byte {
	out = append(out, id.TopicID[:]...)
	out = binary.BigEndian.AppendUint32(out, uint32(id.Partition))
	out = binary.BigEndian.AppendUint32(out, uint32(len(id.Topic)))
	return append(out, id.Topic...)
}

func cutID(in []byte) (id ID, rest []byte, ok bool) {
	const partitionAt, lengthAt, topicAt = 16, 20, 24
	if len(in) < topicAt {
		return ID{}, nil, false
	}
	length, rest := binary.BigEndian.Uint32(in[lengthAt:]), in[topicAt:]
	if int64(length) > int64(len(rest)) {
		return ID{}, nil, false
	}
	partition := int32(binary.BigEndian.Uint32(in[partitionAt:]))
	return ID{Topic: string(rest[:length]), TopicID: protocol.TopicID(in), Partition: partition}, rest[length:], true
}

// readCatalog returns a directory's catalog with its amendments.
func readCatalog(fsys vfs.FS, dir string) (catalog, error) {
	_, payload, err := vfs.ReadVersioned(fsys, filepath.Join(dir, catalogFile), catalogVersion)
	if err != nil {
		return catalog{}, err
	}
	c, err := decodeCatalog(payload)
	if err != nil {
		return catalog{}, err
	}
	_, payload, err = vfs.ReadVersioned(fsys, filepath.Join(dir, amendmentsFile), amendmentsVersion)
	if errors.Is(err, fs.ErrNotExist) {
		return c, nil
	} else if err != nil {
		return catalog{}, err
	}
	a, err := decodeAmendments(payload)
	if err != nil {
		return catalog{}, err
	}
	c.amend(a)
	return c, nil
}

func writeCatalog(fsys vfs.FS, dir string, c catalog) error {
	if err := vfs.WriteVersioned(fsys, filepath.Join(dir, catalogFile), catalogVersion, c.encode()); err != nil {
		return err
	}
	if err := fsys.Remove(filepath.Join(dir, amendmentsFile)); errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	return fsys.SyncDir(dir)
}

func writeAmendments(fsys vfs.FS, dir string, a amendments) error {
	return vfs.WriteVersioned(fsys, filepath.Join(dir, amendmentsFile), amendmentsVersion, a.encode())
}

// withdrawCleanMark also works on a full disk, which must not keep the broker from starting and
// making room. It then empties the file, which reads as damaged and so as unclean.
func withdrawCleanMark(fsys vfs.FS, dir string, c catalog) error {
	c.cleanEpoch = unclean
	if err := writeCatalog(fsys, dir, c); !isExhaustion(err) {
		return err
	}
	file, err := fsys.OpenFile(filepath.Join(dir, catalogFile), os.O_WRONLY|os.O_TRUNC)
	if err != nil {
		return err
	}
	return errors.Join(file.Sync(), file.Close(), fsys.SyncDir(dir))
}

// topicIDText is Kafka's partition.metadata.
func topicIDText(id protocol.TopicID) []byte { return []byte(topicIDPrefix + protocol.FormatUUID(id)) }

func parseTopicID(text []byte) (protocol.TopicID, bool) {
	rest, ok := strings.CutPrefix(string(text), topicIDPrefix)
	id, valid := protocol.ParseUUID(strings.TrimSpace(rest))
	return id, ok && valid
}
