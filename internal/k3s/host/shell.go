package host

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/crypto/ssh"

	"github.com/gitopsctl/gitopsctl/internal/driver"
	"github.com/gitopsctl/gitopsctl/internal/plan"
)

// maxOutput bounds all that a host may answer, but for a snapshot.
const maxOutput = 16 << 20

// Shell is a Host that is reached over SSH, through one connection.
type Shell struct {
	link *link
}

// Close drops the connection, and that to the jump host.
func (s *Shell) Close() error {
	for l := s.link; l != nil; l = l.via {
		l.close()
	}
	return nil
}

// Tunnel returns a way to dial from the host's jump host, or nil if it has none.
func (s *Shell) Tunnel() func(ctx context.Context, network, address string) (net.Conn, error) {
	if s.link.via == nil {
		return nil
	}
	return s.link.dialTCP
}

// reader takes what a script prints.
type reader func(output *bufio.Reader) error

// run runs a script as root. Its input is the parameters, one a line, and then the body.
func (s *Shell) run(ctx context.Context, script string, parameters []string, body io.Reader, read reader) error {
	var input strings.Builder
	for _, parameter := range parameters {
		if strings.ContainsAny(parameter, "\n\x00") {
			return fmt.Errorf("%q is not one line", parameter)
		}
		input.WriteString(parameter + "\n")
	}
	command := "sh -c '" + preamble + script + "'"
	if s.link.user != "root" {
		command = "sudo -n " + command
	}
	stdin := io.Reader(strings.NewReader(input.String()))
	if body != nil {
		stdin = io.MultiReader(stdin, body)
	}
	client, err := s.link.connect(ctx)
	if err != nil {
		return err
	}
	// Nothing else interrupts a session on a machine that went silent. The callers' writers
	// and readers are also safe to use again only once the session has ended.
	defer context.AfterFunc(ctx, func() { s.link.drop(client) })()
	err = execute(client, command, stdin, read)
	if errors.Is(err, ErrLost) {
		s.link.drop(client)
	}
	if err != nil && ctx.Err() != nil {
		return fmt.Errorf("%w: %w", ErrLost, context.Cause(ctx))
	}
	return err
}

func execute(client *ssh.Client, command string, stdin io.Reader, read reader) error {
	session, err := client.NewSession()
	if err != nil {
		return fmt.Errorf("%w: %w", ErrLost, err)
	}
	defer session.Close()
	var complaint tail
	session.Stdin, session.Stderr = stdin, &complaint
	stdout, err := session.StdoutPipe()
	if err != nil {
		return err
	}
	if err := session.Start(command); err != nil {
		return fmt.Errorf("%w: %w", ErrLost, err)
	}
	output := bufio.NewReader(stdout)
	readErr := skipToMarker(output)
	if readErr == nil && read != nil {
		readErr = read(output)
	}
	_, _ = io.Copy(io.Discard, output)
	err = session.Wait()
	if exit, exited := errors.AsType[*ssh.ExitError](err); exited {
		return complaint.failure(exit.ExitStatus())
	}
	if err != nil {
		return fmt.Errorf("%w: %w", ErrLost, err)
	}
	return readErr
}

func skipToMarker(output *bufio.Reader) error {
	for {
		line, err := output.ReadSlice('\n')
		if string(line) == marker+"\n" {
			return nil
		}
		if err != nil {
			return errors.New("the login did not run our command; does the user have a shell?")
		}
	}
}

// tail keeps the end of a command's error output.
type tail struct{ end []byte }

const keptComplaint = 4096

func (t *tail) Write(data []byte) (int, error) {
	t.end = append(t.end, data...)
	t.end = t.end[max(0, len(t.end)-keptComplaint):]
	return len(data), nil
}

// knownRefusals are parts of what K3s's commands say that hold nothing of a host's own.
var knownRefusals = []string{
	"no space left", "etcd datastore disabled", "failed to get CA certs", "failed to initialize S3", "see server log",
}

func (t *tail) failure(status int) error {
	command, ofK3s := strings.CutPrefix(t.text(), refusal)
	if !ofK3s {
		return fmt.Errorf("%s (exit status %d)", t.text(), status)
	}
	said := strings.TrimSpace(string(t.end[:bytes.LastIndex(t.end, []byte(refusal))]))
	state := fmt.Sprintf("failed with exit status %d", status)
	message := fmt.Sprintf(`"k3s %s" %s`, command, state)
	if i := slices.IndexFunc(knownRefusals, func(part string) bool { return strings.Contains(said, part) }); i >= 0 {
		message += ": " + knownRefusals[i]
	}
	return &driver.ExplainedError{Err: errors.New(message), By: plan.Component{
		Name: "k3s " + command, State: state, Log: driver.LinesOf(said, len(t.end) == keptComplaint),
	}}
}

func (t *tail) text() string {
	text := strings.TrimSpace(string(t.end))
	if text == "" {
		return "the command failed"
	}
	return text[strings.LastIndexByte(text, '\n')+1:]
}

// output runs a script that only reads, and so is repeated if the connection had gone stale.
func (s *Shell) output(ctx context.Context, script string, parameters ...string) (text []byte, err error) {
	for range 2 {
		err = s.run(ctx, script, parameters, nil, func(output *bufio.Reader) (err error) {
			if text, err = io.ReadAll(io.LimitReader(output, maxOutput)); len(text) == maxOutput {
				return fmt.Errorf("the host's files exceed %d MiB", maxOutput>>20)
			}
			return err
		})
		if !errors.Is(err, ErrLost) || ctx.Err() != nil {
			break
		}
	}
	return text, err
}

var errGarbled = errors.New("the host's answer is garbled, perhaps by a file that changed while it was read")

// Read implements Host.
func (s *Shell) Read(ctx context.Context, paths []string) (Files, error) {
	text, err := s.output(ctx, readScript, paths...)
	if err != nil {
		return nil, err
	}
	rest := bytes.NewBuffer(text)
	var count int
	if _, err := fmt.Fscanln(rest, &count); err != nil || count < 0 || count > len(text) {
		return nil, errGarbled
	}
	names, sizes := make([]string, count), make([]int, count)
	for i := range count {
		line, _ := rest.ReadString('\n')
		size, name, _ := strings.Cut(strings.TrimSuffix(line, "\n"), " ./")
		if _, err := fmt.Sscan(size, &sizes[i]); err != nil || sizes[i] < 0 {
			return nil, errGarbled
		}
		names[i] = "/" + name
	}
	if count > 1 {
		_, _ = rest.ReadString('\n') // wc's total
	}
	files := Files{}
	for i, name := range names {
		if files[name] = rest.Next(sizes[i]); len(files[name]) != sizes[i] {
			return nil, errGarbled
		}
	}
	if rest.Len() > 0 {
		return nil, errGarbled
	}
	return files, nil
}

var versionLine = regexp.MustCompile(`(?m)^\S+ version (v\S+)`)

// Inspect implements Host.
func (s *Shell) Inspect(ctx context.Context, binary string, paths []string) (Facts, error) {
	text, err := s.output(ctx, inspectScript, append([]string{binary}, paths...)...)
	if err != nil {
		return Facts{}, err
	}
	lines := strings.SplitN(string(text), "\n", len(paths)+3)
	if len(lines) < len(paths)+3 {
		return Facts{}, errGarbled
	}
	facts := Facts{
		Hostname: strings.TrimPrefix(lines[0], "hostname="), Machine: lines[len(paths)+1],
		Exists: map[string]bool{}, Writable: map[string]bool{},
	}
	for i, path := range paths {
		facts.Exists[path], facts.Writable[path] = lines[i+1] != "missing", lines[i+1] == "writable"
	}
	if found := versionLine.FindStringSubmatch(lines[len(paths)+2]); found != nil {
		facts.Version = found[1]
	}
	return facts, nil
}

// Status implements Host.
func (s *Shell) Status(ctx context.Context, unit, binary, kubeconfig string) (Status, error) {
	text, err := s.output(ctx, statusScript, unit, binary, kubeconfig)
	if err != nil {
		return Status{}, err
	}
	property := map[string]string{}
	for _, line := range strings.Split(string(text), "\n") {
		name, value, _ := strings.Cut(line, "=")
		property[name] = value
	}
	// Without a job, an older systemd prints 0 and a newer one nothing.
	hasJob := property["Job"] != "" && property["Job"] != "0"
	status := Status{
		BootID: property["BootID"], Invocation: property["InvocationID"], State: property["ActiveState"],
		Busy: hasJob, Ready: property["Ready"] == "yes",
	}
	status.Restarts, _ = strconv.Atoi(property["NRestarts"])
	up, _ := time.ParseDuration(property["Uptime"] + "s")
	since, _ := time.ParseDuration(property["ActiveEnterTimestampMonotonic"] + "us")
	// A container may have an uptime of its own, which is less than systemd's.
	if status.State == "active" && since > 0 {
		status.Age = max(up-since, 0)
	}
	// Any other code says that the status is a signal's number.
	if property["ExecMainCode"] == "1" {
		status.ExitCode, _ = strconv.Atoi(property["ExecMainStatus"])
	}
	return status, nil
}

// Active implements Host.
func (s *Shell) Active(ctx context.Context, units []string) ([]string, error) {
	text, err := s.output(ctx, activeScript, units...)
	return strings.Fields(string(text)), err
}

// Cluster implements Host.
func (s *Shell) Cluster(ctx context.Context, binary, kubeconfig string) (Cluster, error) {
	text, err := s.output(ctx, clusterScript, binary, kubeconfig)
	var namespace struct{ Metadata Cluster }
	if err != nil || json.Unmarshal(text, &namespace) != nil {
		return Cluster{}, err
	}
	return namespace.Metadata, nil
}

// Put implements Host.
func (s *Shell) Put(ctx context.Context, path string, mode fs.FileMode, content io.Reader, sha256 string) error {
	return s.run(ctx, putScript, []string{path, fmt.Sprintf("%o", mode.Perm()), sha256}, content, nil)
}

// Do implements Host.
func (s *Shell) Do(ctx context.Context, ops []Op) error {
	var words []string
	for _, op := range ops {
		words = append(words, string(op.Verb), op.Path, op.To)
	}
	return s.run(ctx, doScript, words, strings.NewReader("end"), nil)
}

// SaveEtcd implements Host.
func (s *Shell) SaveEtcd(ctx context.Context, request EtcdSnapshot, to io.Writer) error {
	parameters := []string{request.Binary, request.DataDir, request.Dir, request.Name, request.Server}
	return s.run(ctx, etcdScript, parameters, nil, func(output *bufio.Reader) error {
		_, err := io.Copy(to, output)
		return err
	})
}

// SaveSQLite implements Host.
func (s *Shell) SaveSQLite(ctx context.Context, dir string, to io.Writer) error {
	return s.run(ctx, sqliteScript, []string{dir}, nil, func(output *bufio.Reader) error {
		var sizes [2]int64
		if _, err := fmt.Fscanln(output, &sizes[0], &sizes[1]); err != nil {
			return errGarbled
		}
		if start, _ := output.Peek(len(sqliteMagic)); string(start) != sqliteMagic {
			return errors.New("state.db is not an SQLite database")
		}
		archive := NewArchive(to)
		for i, name := range SQLiteFiles {
			if err := archive.Add(name, sizes[i], output); err != nil {
				return err
			}
		}
		return archive.Close()
	})
}

const sqliteMagic = "SQLite format 3\x00"
