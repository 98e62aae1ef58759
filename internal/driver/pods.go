package driver

import (
	"cmp"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
)

// PodView is what a pod's status says about its health.
type PodView struct {
	// State holds none of the status's messages, which may quote a log.
	State   string
	Healthy bool
	// Container is the first that is not well, or else the first. It is empty before the pod has any.
	Container corev1.ContainerStatus
	// Earlier is true if the container's start before this one has the log that tells.
	Earlier bool
	// Message says why there is no container to ask. It must be treated as a log.
	Message string
}

// ViewOf reads a pod's status.
func ViewOf(status corev1.PodStatus) PodView {
	all := slices.Concat(status.InitContainerStatuses, status.ContainerStatuses)
	unwell := slices.IndexFunc(all, func(c corev1.ContainerStatus) bool {
		return !c.Ready && (c.State.Terminated == nil || c.State.Terminated.ExitCode != 0)
	})
	switch {
	case len(status.ContainerStatuses) == 0:
		view := PodView{State: cmp.Or(status.Reason, string(status.Phase), "Pending"), Message: status.Message}
		for _, condition := range status.Conditions {
			if condition.Type == corev1.PodScheduled && condition.Status == corev1.ConditionFalse {
				view.State, view.Message = cmp.Or(condition.Reason, view.State), condition.Message
			}
		}
		return view
	case unwell < 0 && status.Phase == corev1.PodSucceeded:
		return PodView{State: "completed", Healthy: true, Container: status.ContainerStatuses[0]}
	case unwell < 0:
		return PodView{State: "running", Healthy: true, Container: status.ContainerStatuses[0]}
	}
	c := all[unwell]
	view, last := PodView{State: "running, but not ready", Container: c}, c.LastTerminationState.Terminated
	switch {
	case c.State.Terminated != nil:
		view.State, last = cmp.Or(c.State.Terminated.Reason, "exited"), c.State.Terminated
	case c.State.Waiting != nil:
		view.State, view.Message = cmp.Or(c.State.Waiting.Reason, "waiting"), c.State.Waiting.Message
	}
	view.Earlier = last != nil && c.State.Terminated == nil
	exitCode := 0
	if last != nil {
		exitCode = int(last.ExitCode)
	}
	if view.State += Restarts(int(c.RestartCount), exitCode); view.Earlier && last.Reason == "OOMKilled" {
		view.State += " (out of memory)"
	}
	return view
}

// Restarts is the end of the state of a process that keeps exiting. It leaves out what is 0.
func Restarts(count, exitCode int) (text string) {
	if count == 1 {
		text = ", restarted once"
	} else if count > 1 {
		text = fmt.Sprintf(", restarted %d times", count)
	}
	if exitCode != 0 {
		text += fmt.Sprintf(", last exit code %d", exitCode)
	}
	return text
}
