package talos

import (
	"context"
	"errors"
	"io"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/siderolabs/talos/pkg/machinery/api/common"
	machineapi "github.com/siderolabs/talos/pkg/machinery/api/machine"
	"github.com/siderolabs/talos/pkg/machinery/client"
	"github.com/siderolabs/talos/pkg/machinery/constants"

	"github.com/gitopsctl/gitopsctl/internal/driver"
	"github.com/gitopsctl/gitopsctl/internal/parallel"
	"github.com/gitopsctl/gitopsctl/internal/talos/talosdoc"
)

// startPoll is how often a log that is followed looks for a new start of its component.
const startPoll = 2 * time.Second

// Log implements driver.Diagnoser.
func (d *Driver) Log(ctx context.Context, node, name string, options driver.LogOptions, line func(string)) error {
	n := d.node(node)
	var p part
	var lines []string
	err := n.ask(ctx, func(ctx context.Context, c *client.Client, nodename string) (err error) {
		if p, err = n.findPart(ctx, c, nodename, name); err == nil && !options.Follow {
			lines, err = p.readLog(ctx, c, options.Tail)
		}
		return err
	})
	if err != nil {
		return err
	}
	if options.Follow {
		c, err := n.borrow()
		if err != nil {
			return err
		}
		defer n.giveBack(c)
		if err = p.follow(ctx, c.Client, options.Tail, line); ctx.Err() != nil {
			return ctx.Err()
		}
		return err
	}
	for _, text := range options.Last(lines) {
		line(text)
	}
	return nil
}

// findPart also knows the logs that belong to no service, such as the kernel's.
func (n *node) findPart(ctx context.Context, c *client.Client, nodename, name string) (part, error) {
	parts, err := n.readParts(ctx, c, nodename)
	if i := slices.IndexFunc(parts, called(name)); i >= 0 {
		return parts[i], nil
	} else if err != nil {
		return part{}, err
	}
	known, err := readLogNames(ctx, c)
	if err != nil || slices.Contains(known, name) {
		var p part
		p.Name = name
		return p, err
	}
	for _, p := range parts {
		known = append(known, p.Name)
	}
	slices.Sort(known)
	return part{}, &driver.UnknownComponentError{Node: n.Name, Name: name, Known: slices.Compact(known)}
}

func readLogNames(ctx context.Context, c *client.Client) (names []string, _ error) {
	reply, err := c.LogsContainers(ctx)
	for _, message := range reply.GetMessages() {
		names = append(names, message.GetIds()...)
	}
	return names, failed("list the logs", err)
}

// partLogs are the IDs of a part's logs, of which there is none before its first start.
type partLogs struct {
	ended, open []string
	telling     string
}

func (p part) logs(ctx context.Context, c *client.Client) (logs partLogs, _ error) {
	if p.pod == "" {
		names, err := readLogNames(ctx, c)
		if slices.Contains(names, p.Name) {
			logs = partLogs{open: []string{p.Name}, telling: p.Name}
		}
		return logs, err
	}
	starts, err := p.starts(ctx, c)
	for _, start := range starts {
		if runs(start) {
			logs.open = append(logs.open, start.GetId())
		} else {
			logs.ended = append(logs.ended, start.GetId())
		}
	}
	logs.telling = p.telling(starts).GetId()
	return logs, err
}

func (p part) readLog(ctx context.Context, c *client.Client, tail int) (lines []string, _ error) {
	logs, err := p.logs(ctx, c)
	if id := logs.telling; id != "" {
		if p.Name == talosdoc.Controllers {
			// Most of its lines are left out, and all of them are 1 MiB.
			tail = -1
		}
		err = p.stream(ctx, c, id, driver.LogOptions{Tail: tail}, func(line string) { lines = append(lines, line) })
	}
	if p.remark != "" && (p.pod == "" || len(lines) == 0) {
		lines = append(lines, strings.Split(p.remark, "\n")...)
	}
	return lines, err
}

// follow moves on to each new start of a pod, since every one has a log of its own.
func (p part) follow(ctx context.Context, c *client.Client, tail int, line func(string)) error {
	logs, err := p.logs(ctx, c)
	seen, next := logs.ended, logs.telling
	for ; err == nil; tail = -1 {
		seen = append(seen, next)
		next, err = p.followOne(ctx, c, seen, tail, line)
	}
	return err
}

// followOne follows the last of the seen logs, which may be none, until there is another.
func (p part) followOne(
	ctx context.Context, c *client.Client, seen []string, tail int, line func(string),
) (next string, _ error) {
	ctx, stop := context.WithCancelCause(ctx)
	var reader parallel.Group
	defer reader.Wait()
	defer stop(nil)
	if id := seen[len(seen)-1]; id != "" {
		reader.Go(func() {
			if err := p.stream(ctx, c, id, driver.LogOptions{Tail: tail, Follow: true}, line); err != nil {
				stop(err)
			}
		})
	}
	for {
		select {
		case <-ctx.Done():
			return "", context.Cause(ctx)
		case <-time.After(startPoll):
		}
		// This also notices a node that has gone without a word.
		polling, cancel := context.WithTimeout(ctx, readTimeout)
		logs, err := p.logs(polling, c)
		if cancel(); err != nil {
			return "", err
		}
		ids := slices.Concat(logs.ended, logs.open)
		if i := slices.IndexFunc(ids, func(id string) bool { return !slices.Contains(seen, id) }); i >= 0 {
			return ids[i], nil
		}
	}
}

func (p part) stream(
	ctx context.Context, c *client.Client, id string, options driver.LogOptions, line func(string),
) error {
	request := serviceLog(id, options.Tail)
	request.Follow = options.Follow
	switch {
	case p.pod != "":
		request.Namespace, request.Driver = constants.K8sContainerdNamespace, common.ContainerDriver_CRI
		return streamLog(ctx, c, request, withoutRuntimePrefix(line))
	case p.Name == talosdoc.Controllers:
		return streamLog(ctx, c, request, func(text string) {
			if _, rest, _ := strings.Cut(text, " "); !strings.HasPrefix(rest, "DEBUG ") {
				line(text)
			}
		})
	}
	return streamLog(ctx, c, request, line)
}

func serviceLog(id string, tail int) *machineapi.LogsRequest {
	return &machineapi.LogsRequest{
		Namespace: constants.SystemContainerdNamespace, Driver: common.ContainerDriver_CONTAINERD, Id: id,
		TailLines: int32(min(max(tail, -1), math.MaxInt32)),
	}
}

// streamLog does without machinery's reader, which takes a stream that timed out for one that ended.
func streamLog(ctx context.Context, c *client.Client, request *machineapi.LogsRequest, line func(string)) error {
	lines := driver.LineWriter{Line: line}
	stream, err := c.MachineClient.Logs(ctx, request)
	for err == nil {
		var data *common.Data
		if data, err = stream.Recv(); data.GetMetadata().GetError() != "" {
			err = errors.New(data.GetMetadata().GetError())
		}
		_, _ = lines.Write(data.GetBytes())
	}
	if !errors.Is(err, io.EOF) {
		return failed("read the log", err)
	}
	lines.Flush()
	return nil
}

var runtimePrefix = lazily(`^\S+ std(?:out|err) ([FP]) ?`)

// withoutRuntimePrefix also joins the pieces of a long line, so that a mask sees a secret whole.
func withoutRuntimePrefix(line func(string)) func(string) {
	joined := driver.LineWriter{Line: line}
	return func(text string) {
		prefix, end := runtimePrefix().FindStringSubmatch(text), "\n"
		if prefix != nil {
			if text = text[len(prefix[0]):]; prefix[1] == "P" {
				end = ""
			}
		}
		_, _ = joined.Write([]byte(text + end))
	}
}
