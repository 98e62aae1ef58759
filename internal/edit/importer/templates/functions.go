package templates

import (
	"fmt"
	"maps"
	"math"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"text/template"

	"github.com/Masterminds/sprig/v3"

	"github.com/gitopsctl/gitopsctl/internal/yaml/yamlnode"
)

// unrepeatable matches Sprig's functions that read the environment, the network or the clock, or draw by chance.
var unrepeatable = regexp.MustCompile(`^(env|expandenv|getHostByName|now|ago|date|date_in_zone|dateInZone|htmlDate.*|` +
	`toDate|mustToDate|rand.*|uuidv4|shuffle|gen[A-Z].*|bcrypt|htpasswd|encryptAES)$`)

// New returns an engine that has the given functions in place of Sprig's of the same name.
// hint says what to do about a value that is not in the repository.
func New(own template.FuncMap, hint string) *Engine {
	e := &Engine{functions: sprig.TxtFuncMap()}
	// These are Go's own, named again so that they are bounded too.
	maps.Copy(e.functions, template.FuncMap{
		"print": fmt.Sprint, "printf": fmt.Sprintf, "println": fmt.Sprintln,
		"html": template.HTMLEscaper, "js": template.JSEscaper, "urlquery": template.URLQueryEscaper,
	})
	// Sprig gives these in any order, and an import must give the same each time.
	e.functions["keys"] = func(all ...map[string]any) (keys []string) {
		for _, m := range all {
			keys = append(keys, slices.Sorted(maps.Keys(m))...)
		}
		return keys
	}
	e.functions["values"] = func(m map[string]any) (values []any) {
		for _, key := range slices.Sorted(maps.Keys(m)) {
			values = append(values, m[key])
		}
		return values
	}
	maps.Copy(e.functions, own)
	for name, function := range e.functions {
		e.functions[name] = e.bounded(name, reflect.ValueOf(function))
		if unrepeatable.MatchString(name) && own[name] == nil {
			e.functions[name] = func(...any) (string, error) {
				return "", &Refusal{"the result of " + name + " is not in the repository", hint}
			}
		}
	}
	return e
}

// bounded returns a function that pays for its work. The template package turns its panic into an error.
func (e *Engine) bounded(name string, function reflect.Value) any {
	call := function.Call
	if function.Type().IsVariadic() {
		call = function.CallSlice
	}
	return reflect.MakeFunc(function.Type(), func(args []reflect.Value) []reflect.Value {
		if growth(name, args) > maxWork || e.spend(callCost) != nil {
			panic(errTooMuch)
		}
		results := call(args)
		if !e.payFor(results[0], 0) {
			panic(errTooMuch)
		}
		return results
	}).Interface()
}

// payFor spends a value's size, as it would be printed. A value can hold another many times, or itself.
func (e *Engine) payFor(v reflect.Value, depth int) bool {
	e.work += stepCost
	paid := depth <= yamlnode.MaxDepth
	switch v.Kind() {
	case reflect.String:
		e.work += float64(v.Len())
	case reflect.Interface, reflect.Pointer:
		paid = paid && e.payFor(v.Elem(), depth+1)
	case reflect.Slice, reflect.Map:
		for _, item := range v.Seq2() {
			if paid = paid && e.payFor(item, depth+1); !paid {
				break
			}
		}
	case reflect.Struct:
		for i := range v.NumField() {
			if v.Type().Field(i).IsExported() {
				paid = paid && e.payFor(v.Field(i), depth+1)
			}
		}
	}
	return paid && e.work <= maxWork
}

var wideVerb = regexp.MustCompile(`%[^a-zA-Z%]*(\*|\d{4})`)

// growth estimates the work of the functions that can do far more than their arguments' size, before they do it.
func growth(name string, args []reflect.Value) float64 {
	var sizes, numbers []float64
	var measure func(v reflect.Value, inside bool)
	measure = func(v reflect.Value, inside bool) {
		switch v.Kind() {
		case reflect.Interface:
			measure(v.Elem(), inside)
		case reflect.Int:
			numbers = append(numbers, math.Abs(float64(v.Int())))
		case reflect.String, reflect.Map:
			sizes = append(sizes, float64(v.Len()))
		case reflect.Slice:
			sizes = append(sizes, float64(v.Len()))
			for i := 0; !inside && i < v.Len(); i++ {
				measure(v.Index(i), true)
			}
		}
	}
	for _, arg := range args {
		measure(arg, false)
	}
	sizes = append(sizes, 1, 1)
	slices.Sort(sizes)
	largest, second, number := sizes[len(sizes)-1], sizes[len(sizes)-2], slices.Max(append(numbers, 0))
	switch name = strings.ToLower(strings.TrimPrefix(name, "must")); name {
	case "until", "untilstep", "seq":
		return number * stepCost
	case "repeat", "indent", "nindent":
		return number * largest
	case "uniq", "without":
		return largest * largest
	case "printf":
		const widest = 1e6
		format := args[0].String()
		return float64(strings.Count(format, "%"))*largest + float64(len(wideVerb.FindAllString(format, -1)))*widest
	case "replace", "join", "wrapwith":
		return largest * second
	}
	if strings.HasPrefix(name, "regex") {
		return largest * second
	}
	return 0
}
