package coordinator

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/ottla-dev/ottla/coordinator/internal/group/machine"
	"github.com/ottla-dev/ottla/coordinator/internal/shard"
)

// ListGroups serves key 16, v0-5. It lists the groups that this broker coordinates. While a partition
// is still loading it returns an error, because the list would be incomplete.
func (c *Coordinator) ListGroups(
	ctx context.Context, req *kmsg.ListGroupsRequest,
) *kmsg.ListGroupsResponse {
	var lists [][]kmsg.ListGroupsResponseGroup
	hasState, hasType := nameFilter(req.StatesFilter), nameFilter(req.TypesFilter)
	for _, s := range c.groups.All() {
		listed, err := shard.Do(ctx, s, (*machine.Groups).List)
		if code := shard.Code(err); code != 0 && code != kerr.NotCoordinator.Code {
			return &kmsg.ListGroupsResponse{Version: req.Version, ErrorCode: code}
		}
		lists = append(lists, slices.DeleteFunc(listed, func(g kmsg.ListGroupsResponseGroup) bool {
			return !hasState(g.GroupState) || !hasType(g.GroupType)
		}))
	}
	return &kmsg.ListGroupsResponse{Version: req.Version, Groups: slices.Concat(lists...)}
}

// nameFilter returns a function that matches any of names, ignoring case. If names is empty, it matches
// everything.
func nameFilter(names []string) func(string) bool {
	wanted := map[string]bool{}
	for _, name := range names {
		wanted[strings.ToLower(strings.TrimSpace(name))] = true
	}
	return func(name string) bool { return len(wanted) == 0 || wanted[strings.ToLower(name)] }
}

// DescribeGroups serves key 15, v0-6. Authorized operations are left for the caller to fill in.
func (c *Coordinator) DescribeGroups(
	ctx context.Context, req *kmsg.DescribeGroupsRequest,
) *kmsg.DescribeGroupsResponse {
	ids := distinct(req.Groups, func(id string) string { return id })
	groups := serveGroups(ctx, c, ids,
		func(s *machine.Groups, i int) kmsg.DescribeGroupsResponseGroup { return s.Classic.Describe(ids[i]) },
		func(i int, code int16) kmsg.DescribeGroupsResponseGroup {
			described := kmsg.NewDescribeGroupsResponseGroup()
			described.Group, described.ErrorCode = ids[i], code
			return described
		})
	for i := range groups {
		switch g := &groups[i]; {
		case g.ErrorCode != kerr.GroupIDNotFound.Code:
		case req.Version >= 6: // KIP-1043: before v6, an unknown group is reported as Dead with no error
			g.ErrorMessage = cmp.Or(g.ErrorMessage, new(fmt.Sprintf("Group %.1000s not found.", g.Group)))
		default:
			g.ErrorCode = 0
		}
	}
	return &kmsg.DescribeGroupsResponse{Version: req.Version, Groups: groups}
}

// DeleteGroups serves key 42, v0-3.
func (c *Coordinator) DeleteGroups(
	ctx context.Context, req *kmsg.DeleteGroupsRequest,
) *kmsg.DeleteGroupsResponse {
	ids := distinct(req.Groups, func(id string) string { return id })
	result := func(i int, code int16) kmsg.DeleteGroupsResponseGroup {
		return kmsg.DeleteGroupsResponseGroup{Group: ids[i], ErrorCode: code}
	}
	remove := func(s *machine.Groups, i int) kmsg.DeleteGroupsResponseGroup {
		return result(i, shard.Code(s.Delete(ids[i])))
	}
	return &kmsg.DeleteGroupsResponse{Version: req.Version, Groups: serveGroups(ctx, c, ids, remove, result)}
}

// serveGroups is [serveByShard] for group ids.
func serveGroups[T any](ctx context.Context, c *Coordinator, ids []string,
	serve func(s *machine.Groups, i int) T, refuse func(i int, code int16) T,
) []T {
	return serveByShard(ctx, c.shardOf, ids, serve, refuse)
}

// serveByShard returns one result for each of ids, in the same order. It calls serve on the id's shard,
// or refuse with an error code if that shard fails. Each shard gets one call for all of its ids, and
// the calls run concurrently, so that their waits for replication overlap.
func serveByShard[M shard.Machine, T any](ctx context.Context, shardOf func(string) *shard.Shard[M],
	ids []string, serve func(s M, i int) T, refuse func(i int, code int16) T,
) []T {
	indexes := map[*shard.Shard[M]][]int{}
	for i, id := range ids {
		s := shardOf(id)
		indexes[s] = append(indexes[s], i)
	}
	answers := make([]T, len(ids))
	var calls sync.WaitGroup
	for s, mine := range indexes {
		calls.Go(func() {
			served, err := shard.Do(ctx, s, func(state M) []T {
				served := make([]T, len(mine))
				for n, i := range mine {
					served[n] = serve(state, i)
				}
				return served
			})
			for n, i := range mine {
				if err != nil {
					answers[i] = refuse(i, shard.Code(err))
				} else {
					answers[i] = served[n]
				}
			}
		})
	}
	calls.Wait()
	return answers
}

// distinct keeps the first item for each id. Without it, a small request that names one large group
// many times could fill the broker's memory with the response.
func distinct[T any](items []T, id func(T) string) []T {
	seen := map[string]bool{}
	return slices.DeleteFunc(slices.Clone(items), func(item T) bool {
		repeated := seen[id(item)]
		seen[id(item)] = true
		return repeated
	})
}
