package check

import (
	"strings"
	"testing"
)

func TestHolds(t *testing.T) {
	object := map[string]any{"status": map[string]any{
		"ceph": map[string]any{"health": "HEALTH_OK"}, "ready": int64(2), "many": make([]any, 200),
		"conditions": []any{map[string]any{"type": "Ready", "status": "False"}},
	}}
	for _, test := range []struct {
		expression, failure string
		holds               bool
	}{
		{expression: `object.status.ceph.health == "HEALTH_OK"`, holds: true},
		{expression: `object.status.ready >= 1.5`, holds: true},
		{expression: `object.status.conditions.exists(c, c.type == "Ready" && c.status == "True")`},
		{expression: `object.?spec.paused.orValue(false) == false`, holds: true},
		{expression: `object.spec.paused`, failure: "no such key"},
		{expression: `object.status.ready`, failure: "not true or false"},
		{expression: `1 + 1`, failure: "not true or false"},
		{expression: `self.status`, failure: "column 1: undeclared reference"},
		{
			expression: `object.status.many.all(a, object.status.many.all(b, object.status.many.all(c, true)))`,
			failure:    "cost limit",
		},
	} {
		holds := false
		program, err := Compile(test.expression)
		if err == nil {
			holds, err = program.Holds(object)
		}
		if holds != test.holds || (err == nil) != (test.failure == "") ||
			(err != nil && !strings.Contains(err.Error(), test.failure)) {
			t.Errorf("%s: got %v, %v", test.expression, holds, err)
		}
	}
}
