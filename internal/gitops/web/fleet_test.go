package web

import (
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/gitopsctl/gitopsctl/internal/gitops/status"
	"github.com/gitopsctl/gitopsctl/internal/plan"
)

const (
	oldHash     = "3be41c07d9a2f5e81c6b0a4f7d2e9c5b8a3f6e01"
	newHash     = "a91f6d20c4b7e3159d8c2b7a6f1e0d4c3b5a9e87"
	longAddress = "2001:db8:aaaa:bbbb:cccc:dddd:eeee:ffff"
	lastLogLine = "Error: unknown flag: --audit-log-maxsise"
)

// source is a fleet with a cluster in each kind of trouble. Its extra text goes wherever users' text can.
type source struct {
	extra string

	mu    sync.Mutex
	fleet status.Fleet
	runs  map[string][]plan.Run
}

func newSource(extra string) *source {
	s := &source{extra: extra}

	failed := s.behind("prod", status.Failed,
		"the rollout of these files has failed: to try again, commit a change to this cluster, or run apply")
	failed.Plan.FailedRevision = newHash

	applying := s.behind("homelab", status.Applying, "")
	applying.Rollout = new(s.run(3*time.Minute, plan.RunRunning, plan.Done, plan.Done, plan.Running, plan.NotReached))

	sick := s.inSync("sick")
	sick.State, sick.Message = status.Unhealthy, "cp3: the kubelet is not running"+extra
	sick.Plan.Nodes[2].Healthy, sick.Plan.Nodes[2].Problem = false, "the kubelet is not running"+extra

	dark := s.behind("dark", status.Blocked, "the plan is blocked: unreachable")
	dark.Applied, dark.Snapshots, dark.Plan.Steps, dark.Version = plan.Commit{}, nil, nil, "v1.13.0"
	dark.Plan.Blockers = []plan.Blocker{{Name: "unreachable", Message: "no node answers" + extra, Hint: "look"}}
	for i, n := range dark.Plan.Nodes {
		dark.Plan.Nodes[i] = plan.Node{Name: n.Name, Address: n.Address, Role: n.Role, State: n.State}
	}

	held := s.behind("staging", status.Held, "held by pull request 42")
	held.Plan.HeldBy = "42" + extra
	held.Plan.Blockers = []plan.Blocker{{Name: "cni", Message: "the CNI changes", Hint: "do not"}}

	s.fleet = status.Fleet{
		Repository: "git.example.test/ops/fleet" + extra, Branch: "main", Commit: s.commit(newHash),
		FetchedAt: time.Now(), Leader: true,
		Clusters: []status.Cluster{
			s.inSync("well"), applying, failed, sick, dark, held,
			s.behind("later", status.Waiting, "waiting for prod, which has a failed rollout"),
			{Name: "broken", State: status.Error, Message: "clusters/broken/cluster.yaml:4: unknown key\n  " + extra},
		},
	}
	past := []plan.Run{
		s.run(time.Hour, plan.RunFailed, plan.Failed, plan.NotReached, plan.NotReached, plan.NotReached),
		s.run(5*time.Hour, plan.RunInterrupted, plan.Done, plan.Running, plan.NotReached, plan.NotReached),
		s.run(72*time.Hour, plan.RunSucceeded, plan.Done, plan.Done, plan.Done, plan.Done),
	}
	past[1].By = plan.Starter{Via: plan.ViaTerminal, Who: "ana" + extra}
	past[2].By = plan.Starter{Via: plan.ViaComment, Who: "ben" + extra, PullRequest: "ops/fleet#41"}
	past[1].Commit, past[2].Commit = plan.Commit{}, s.commit(oldHash)
	s.runs = map[string][]plan.Run{"prod": past, "homelab": past, "well": past}
	return s
}

func (s *source) commit(hash string) plan.Commit {
	subject := map[string]string{oldHash: "Raise the pod limit", newHash: "Cap the audit log"}[hash]
	return plan.Commit{Hash: hash, Subject: subject + s.extra, Author: "ops" + s.extra}
}

func (s *source) inSync(name string) status.Cluster {
	c := status.Cluster{
		Name: name, State: status.InSync, Labels: map[string]string{"site": "ams" + s.extra},
		Distribution: "talos", Version: "v1.12.6", KubernetesVersion: "v1.34.3",
		Commit: s.commit(newHash), Applied: s.commit(newHash), CheckedAt: time.Now(),
		CheckDue: time.Now().Add(time.Hour), Plan: &plan.Plan{Name: name, ID: "7f3a9c1e52d0"},
		Snapshots: &status.Snapshots{Newest: time.Now().Add(-7 * time.Hour), Due: time.Now().Add(time.Hour)},
	}
	for i, node := range []string{"cp1", "cp2", "cp3", "worker1"} {
		c.Plan.Nodes = append(c.Plan.Nodes, plan.Node{
			Name: node + s.extra, Address: fmt.Sprint("198.51.100.20", i+1), Role: "controlplane", State: "present",
			Reachable: true, Healthy: true, InSync: true, Version: "v1.12.6", KubernetesVersion: "v1.34.3",
		})
	}
	c.Plan.Nodes[3].Role, c.Plan.Nodes[3].Address = "worker", longAddress
	return c
}

func (s *source) change() plan.Change {
	return plan.Change{Op: plan.Added, Path: "cluster.apiServer.extraArgs.audit-log-maxsise", After: "250" + s.extra}
}

// behind is a cluster that has not taken the newest commit.
func (s *source) behind(name string, state status.State, message string) status.Cluster {
	c := s.inSync(name)
	c.State, c.Message, c.Applied = state, message+s.extra, s.commit(oldHash)
	for i, n := range c.Plan.Nodes {
		c.Plan.Nodes[i].InSync = false
		c.Plan.Steps = append(c.Plan.Steps,
			plan.Step{Action: plan.Configure, Target: n.Name, Role: n.Role, Changes: []plan.Change{s.change()}})
	}
	return c
}

// run takes 70 seconds for each step. An interrupted one was killed, and has no end.
func (s *source) run(age time.Duration, result plan.RunResult, outcomes ...plan.Outcome) plan.Run {
	at := time.Now().Add(-age)
	r := plan.Run{Commit: s.commit(newHash), By: plan.Starter{Via: plan.ViaController}, Started: at, Result: result}
	for i, n := range s.inSync("").Plan.Nodes {
		step := plan.RunStep{Action: plan.Configure, Target: n.Name, Outcome: outcomes[i]}
		if step.Outcome != plan.NotReached {
			step.Started, step.Stage = at, plan.StageSettle
			for j := range 14 {
				at = at.Add(5 * time.Second)
				r.Events = append(r.Events, plan.Event{
					Time: at, Action: step.Action, Target: step.Target, Message: fmt.Sprint("probe ", j+1),
				})
			}
		}
		switch step.Outcome {
		case plan.Running:
			step.Awaiting = "kube-apiserver to be ready" + s.extra
		case plan.Failed:
			step.Finished, r.Error, r.Failures = at, "the run's own error", []plan.Failure{s.failure(step)}
		case plan.Done:
			step.Finished = at
		}
		r.Steps = append(r.Steps, step)
	}
	if result == plan.RunFailed || result == plan.RunSucceeded {
		r.Finished = at
	}
	return r
}

func (s *source) failure(step plan.RunStep) plan.Failure {
	var log []string
	for i := range 25 {
		log = append(log, fmt.Sprintf("I0102 10:04:%02d options.go:249] using the address 198.51.100.201", i))
	}
	return plan.Failure{
		Action: step.Action, Target: step.Target, Stage: step.Stage,
		Error: "kube-apiserver was not ready within 1m10s" + s.extra,
		Unwell: []plan.Component{{
			Node: step.Target, Name: "kube-apiserver", State: "CrashLoopBackOff, restarted 4 times" + s.extra,
			Log: append(log, lastLogLine+s.extra),
		}},
		Suspects: []plan.Change{s.change()}, Evidence: plan.NamedInLog,
		Aftermath: plan.Aftermath{Fate: plan.Undone, Healthy: true},
		Next: []plan.NextStep{
			{Text: "Push a fix, or a revert" + s.extra, Command: "git revert a91f6d20c4b7" + s.extra},
		},
	}
}

// edit changes the fleet. What it changes of a cluster's pointers, it must replace.
func (s *source) edit(name string, change func(*status.Fleet, *status.Cluster)) *source {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.fleet.Clusters = slices.Clone(s.fleet.Clusters)
	i := slices.IndexFunc(s.fleet.Clusters, func(c status.Cluster) bool { return c.Name == name })
	change(&s.fleet, &s.fleet.Clusters[i])
	return s
}

func (s *source) Fleet() status.Fleet {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.fleet
}

func (s *source) Cluster(name string) (status.Cluster, bool) {
	clusters := s.Fleet().Clusters
	if i := slices.IndexFunc(clusters, func(c status.Cluster) bool { return c.Name == name }); i >= 0 {
		return clusters[i], true
	}
	return status.Cluster{}, false
}

func (s *source) Runs(name string) []plan.Run {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.runs[name]
}
