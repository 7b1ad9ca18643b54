package coordinator

import (
	"fmt"
	"regexp"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func joinRequest(id, memberID string) *kmsg.JoinGroupRequest {
	return &kmsg.JoinGroupRequest{
		Group: id, MemberID: memberID, SessionTimeoutMillis: 10_000, RebalanceTimeoutMillis: 60_000,
		ProtocolType: "consumer", Protocols: []kmsg.JoinGroupRequestProtocol{{Name: "range"}},
	}
}

func (f *fixture) joinAt(version int16, memberID string) *kmsg.JoinGroupResponse {
	req := wire(f, version, joinRequest(here, memberID))
	return f.JoinGroup(f.Context(), Client{ID: "app", Host: "192.0.2.1"}, req)
}

func TestMemberLifeAtEveryVersion(t *testing.T) {
	memberID := regexp.MustCompile(`^app-[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$`)
	for version := range int16(10) {
		withCoordinator(t, func(f *fixture) {
			at := func(api string) string { return fmt.Sprint(api, " with JoinGroup v", version) }
			joined := f.joinAt(version, "")
			if version >= 4 {
				f.wantCode(at("first join"), joined.ErrorCode, kerr.MemberIDRequired)
				if (joined.Protocol == nil) != (version >= 7) || joined.Generation != -1 {
					f.Errorf("%s: %+v", at("first join"), joined)
				}
				joined = f.joinAt(version, joined.MemberID)
			}
			id := joined.MemberID
			if joined.Version != version || !memberID.MatchString(id) || joined.LeaderID != id {
				f.Fatalf("%s: %+v", at("join"), joined)
			}

			synced := f.SyncGroup(f.Context(), wire(f, min(version, 5), &kmsg.SyncGroupRequest{
				Group: here, MemberID: id, Generation: 1, ProtocolType: new("consumer"), Protocol: new("range"),
				GroupAssignment: []kmsg.SyncGroupRequestGroupAssignment{
					{MemberID: id, MemberAssignment: []byte("x")},
				},
			}))
			if synced.ErrorCode != 0 || string(synced.MemberAssignment) != "x" {
				f.Errorf("%s: %+v", at("sync"), synced)
			}

			f.Lead(0, 2, f.log)
			heartbeat := wire(f, min(version, 4), &kmsg.HeartbeatRequest{
				Group: here, MemberID: id, Generation: 1,
			})
			f.wantCode(at("heartbeat after a reload"), f.Heartbeat(f.Context(), heartbeat).ErrorCode, nil)
			if host := f.describe(0, here)[0].Members[0].ClientHost; host != "/192.0.2.1" {
				f.Errorf("host %q", host)
			}

			leave := wire(f, min(version, 5), &kmsg.LeaveGroupRequest{
				Group: here, MemberID: id, Members: []kmsg.LeaveGroupRequestMember{{MemberID: id}},
			})
			for _, want := range []*kerr.Error{nil, kerr.UnknownMemberID} {
				left := f.LeaveGroup(f.Context(), leave)
				if version >= 3 {
					f.wantCode(at("leave"), left.ErrorCode, nil)
					left.ErrorCode = left.Members[0].ErrorCode
				}
				f.wantCode(at("leaver"), left.ErrorCode, want)
			}
		})
	}
}

func TestFirstJoinVersionWaitsForTheSessionTimeout(t *testing.T) {
	withCoordinator(t, func(f *fixture) {
		first := f.joinAt(0, "")
		f.SyncGroup(f.Context(), &kmsg.SyncGroupRequest{
			Group: here, MemberID: first.MemberID, Generation: 1,
		})
		began := time.Now()
		if second := f.joinAt(0, ""); second.Generation != 2 || time.Since(began) != 10*time.Second {
			f.Errorf("generation %d after %v", second.Generation, time.Since(began))
		}
	})
}

func TestResigningAnswersParkedJoins(t *testing.T) {
	withCoordinator(t, func(f *fixture) {
		f.joinAt(3, "")
		parked := make(chan *kmsg.JoinGroupResponse)
		go func() { parked <- f.joinAt(3, "") }()
		synctest.Wait()
		f.Resign(0)
		f.wantCode("join", (<-parked).ErrorCode, kerr.NotCoordinator)
	})
}

func TestMalformedMembershipRequests(t *testing.T) {
	withCoordinator(t, func(f *fixture) {
		codes := f.codes("")
		for _, api := range []string{"join", "sync", "heartbeat", "leave", "delete offset"} {
			f.wantCode(api+" with no group", codes[api], kerr.InvalidGroupID)
		}
		f.wantCode("commit with no group", codes["commit"], nil)
		for _, session := range []int32{-1, 5_999, 1_800_001} {
			req := joinRequest(here, "")
			req.SessionTimeoutMillis = session
			f.wantCode("session", f.JoinGroup(f.Context(), Client{}, req).ErrorCode,
				kerr.InvalidSessionTimeout)
		}
		synced := f.SyncGroup(f.Context(), &kmsg.SyncGroupRequest{Version: 5, Group: here})
		f.wantCode("sync with no protocol", synced.ErrorCode, kerr.InconsistentGroupProtocol)
	})
}
