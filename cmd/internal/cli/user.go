package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
)

// The iterations that Kafka and Ottla accept.
const (
	minIterations = 4096
	maxIterations = 16384
)

const passwordHelp = `The password comes from --password-file, or else from standard input: typed twice and unseen at
a terminal, or as one line from a pipe.`

func newUserCommand(a *app) *cobra.Command {
	return newParentCommand("user", "Create, list, alter and delete SCRAM users",
		newUserCreate(a), newUserList(a), newUserAlter(a), newUserDelete(a))
}

func (s *clientSession) userNames(ctx context.Context) (found []string, err error) {
	users, err := s.admin.DescribeUserSCRAMs(ctx)
	for _, user := range users.Sorted() {
		found = append(found, user.User)
	}
	return found, err
}

// credentials returns a user's SCRAM credentials. A user that does not exist has none, which is no error.
func (s *clientSession) credentials(ctx context.Context, user string) ([]kadm.CredInfo, error) {
	described, err := s.admin.DescribeUserSCRAMs(ctx, user)
	if err != nil || hasErrorCode(described[user].Err, kerr.ResourceNotFound) {
		return nil, err
	}
	return described[user].CredInfos, brokerError(described[user].Err, described[user].ErrMessage)
}

// A newPassword is read before the command connects, so that the time to type it does not count against
// --timeout.
type newPassword struct{ file, value string }

func (p *newPassword) register(cmd *cobra.Command) {
	cmd.Flags().StringVar(&p.file, "password-file", "", "read the user's new password from `FILE`")
}

func (p *newPassword) read(cmd *cobra.Command, args []string) (err error) {
	switch {
	case cmd.Flag("password-file").Changed:
		p.value, err = readSecretFile("--password-file", p.file)
		return err
	case !isTerminal(cmd.InOrStdin()):
		p.value, err = readSecret("the password on standard input", cmd.InOrStdin())
		return err
	}
	p.value, err = askSecret(cmd, "New password of "+printable(args[0]))
	if err != nil {
		return err
	}
	again, err := askSecret(cmd, "Once more")
	if err == nil && again != p.value {
		return usagef("the two passwords differ")
	}
	return err
}

// setPassword sends one request for each mechanism, since AlterUserScramCredentials may name a user only
// once. So does deleteCredentials.
func (s *clientSession) setPassword(ctx context.Context, user, password string, credentials []kadm.CredInfo) error {
	for _, c := range s.ownMechanismLast(credentials) {
		upsert := kadm.UpsertSCRAM{User: user, Mechanism: c.Mechanism, Iterations: c.Iterations, Password: password}
		answers, err := s.admin.AlterUserSCRAMs(ctx, nil, []kadm.UpsertSCRAM{upsert})
		if err := errors.Join(err, brokerError(answers[user].Err, answers[user].ErrMessage)); err != nil {
			return fmt.Errorf("%s: %w", c.Mechanism, err)
		}
	}
	return nil
}

func (s *clientSession) deleteCredentials(ctx context.Context, user string, credentials []kadm.CredInfo) error {
	for _, c := range s.ownMechanismLast(credentials) {
		answers, err := s.admin.AlterUserSCRAMs(ctx, []kadm.DeleteSCRAM{{User: user, Mechanism: c.Mechanism}}, nil)
		if err := errors.Join(err, brokerError(answers[user].Err, answers[user].ErrMessage)); err != nil {
			return fmt.Errorf("%s: %w", c.Mechanism, err)
		}
	}
	return nil
}

// ownMechanismLast moves the mechanism that we logged in with to the end. Users may be changing their own
// credentials, and changing the one that they logged in with closes their connections.
func (s *clientSession) ownMechanismLast(credentials []kadm.CredInfo) []kadm.CredInfo {
	var others, own []kadm.CredInfo
	for _, c := range credentials {
		if s.login != nil && s.login.Name() == c.Mechanism.String() {
			own = append(own, c)
		} else {
			others = append(others, c)
		}
	}
	return append(others, own...)
}

func mechanismsOf(credentials []kadm.CredInfo) string {
	var mechanisms []string
	for _, c := range credentials {
		mechanisms = append(mechanisms, c.Mechanism.String())
	}
	return strings.Join(mechanisms, ", ")
}

func newUserCreate(a *app) *cobra.Command {
	var password newPassword
	var mechanism string
	var iterations int32
	var ifNotExists bool
	cmd := &cobra.Command{
		Use:     "create USER",
		Short:   "Create a user",
		Long:    "Create a user.\n\n" + passwordHelp,
		Example: "  ottla user create alice\n  ottla user create billing --password-file /run/secrets/billing",
		Args:    argCount(1, 1), ValidArgsFunction: cobra.NoFileCompletions,
		PreRunE: func(cmd *cobra.Command, args []string) error {
			if iterations < minIterations || iterations > maxIterations {
				return usagef("--iterations is %d but must be from %d to %d", iterations, minIterations, maxIterations)
			}
			return password.read(cmd, args)
		},
		RunE: a.run(func(ctx context.Context, s *clientSession, args []string) (output, error) {
			user, results := args[0], &outcomes{kind: "user"}
			wanted := slices.DeleteFunc([]kadm.CredInfo{
				{Mechanism: kadm.ScramSha256, Iterations: iterations}, {Mechanism: kadm.ScramSha512, Iterations: iterations},
			}, func(c kadm.CredInfo) bool { return mechanism != "both" && mechanism != c.Mechanism.String() })
			switch existing, err := s.credentials(ctx, user); {
			case err != nil:
				results.fail(user, err)
			case len(existing) > 0 && ifNotExists:
				results.add(user, "unchanged", "it exists")
			case len(existing) > 0:
				results.fail(user, failf(exitExists, "it exists: change its password with ottla user alter"))
			default:
				results.record(user, "created", mechanismsOf(wanted), s.setPassword(ctx, user, password.value, wanted))
			}
			return results.done()
		}),
	}
	password.register(cmd)
	registerChoice(cmd, &mechanism, "mechanism", "let the user log in by", "both", scram256, scram512)
	cmd.Flags().Int32Var(&iterations, "iterations", minIterations, "hash the password `N` times")
	cmd.Flags().BoolVar(&ifNotExists, "if-not-exists", false, "leave a user that exists as it is, and succeed")
	return cmd
}

func newUserAlter(a *app) *cobra.Command {
	var password newPassword
	cmd := &cobra.Command{
		Use:     "alter USER",
		Short:   "Change a user's password",
		Long:    "Change a user's password, for every mechanism that the user has. The user's open connections end.\n\n" + passwordHelp,
		Example: "  ottla user alter alice",
		Args:    argCount(1, 1), ValidArgsFunction: a.complete((*clientSession).userNames),
		PreRunE: password.read,
		RunE: a.run(func(ctx context.Context, s *clientSession, args []string) (output, error) {
			user, results := args[0], &outcomes{kind: "user"}
			existing, err := s.credentials(ctx, user)
			if err == nil && len(existing) == 0 {
				err = errAbsent
			} else if err == nil {
				err = s.setPassword(ctx, user, password.value, existing)
			}
			results.record(user, "altered", mechanismsOf(existing), err)
			return results.done()
		}),
	}
	password.register(cmd)
	return cmd
}

func newUserDelete(a *app) *cobra.Command {
	var ifExists, dryRun bool
	cmd := &cobra.Command{
		Use:     "delete USER...",
		Short:   "Delete users",
		Long:    "Delete users, and end their connections. Their ACLs stay, and apply to a later user of the same name: see ottla acl delete.",
		Example: "  ottla user delete alice --dry-run",
		Args:    argCount(1, unlimited), ValidArgsFunction: a.complete((*clientSession).userNames),
		RunE: a.run(func(ctx context.Context, s *clientSession, args []string) (output, error) {
			results := &outcomes{kind: "user", DryRun: dryRun}
			for _, user := range distinct(args) {
				switch existing, err := s.credentials(ctx, user); {
				case err != nil:
					results.fail(user, err)
				case len(existing) == 0 && ifExists:
					results.add(user, "unchanged", "it does not exist")
				case len(existing) == 0:
					results.fail(user, errAbsent)
				case dryRun:
					results.add(user, "deleted", mechanismsOf(existing))
				default:
					results.record(user, "deleted", mechanismsOf(existing), s.deleteCredentials(ctx, user, existing))
				}
			}
			return results.done()
		}),
	}
	cmd.Flags().BoolVar(&ifExists, "if-exists", false, "succeed if a user does not exist")
	registerDryRun(cmd, &dryRun)
	return cmd
}

type credentialList []credential

type credential struct {
	Name       string `json:"name"`
	Mechanism  string `json:"mechanism"`
	Iterations int32  `json:"iterations"`
}

func (l credentialList) render(p *page) {
	t := p.table("USER", "MECHANISM", "ITERATIONS")
	for _, c := range l {
		t.row(c.Name, c.Mechanism, c.Iterations)
	}
}

func newUserList(a *app) *cobra.Command {
	return &cobra.Command{
		Use: "list", Aliases: []string{"ls"},
		Short:   "List users, with their mechanisms",
		Example: "  ottla user list",
		Args:    argCount(0, 0), ValidArgsFunction: cobra.NoFileCompletions,
		RunE: a.run(func(ctx context.Context, s *clientSession, _ []string) (output, error) {
			users, err := s.admin.DescribeUserSCRAMs(ctx)
			if err != nil {
				return nil, err
			}
			list := credentialList{}
			for _, user := range users.Sorted() {
				for _, c := range user.CredInfos {
					list = append(list, credential{user.User, c.Mechanism.String(), c.Iterations})
				}
			}
			return list, nil
		}),
	}
}
