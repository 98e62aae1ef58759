package k3shost

import "errors"

func (h *Host) rotationCommand([]string) (string, error) { return "", errors.ErrUnsupported }
