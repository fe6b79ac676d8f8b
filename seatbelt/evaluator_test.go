package seatbelt_test

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"oz0/seatbelt"
)

// This file judges requests by a profile's text. It shares no code with the lowering, and panics at
// any word that it does not know.

// expr is a list, or else a word or a string.
type expr struct {
	atom string
	list []expr
}

var token = regexp.MustCompile(`;.*|[()]|#?"[^"]*"|[^\s()";]+|\S`)

func parse(text string) ([]expr, error) {
	stack := [][]expr{nil}
	for _, word := range token.FindAllString(text, -1) {
		switch top := len(stack) - 1; {
		case word[0] == ';':
		case word == `"`, word == ")" && top == 0:
			return nil, fmt.Errorf("a stray %s", word)
		case word == "(":
			stack = append(stack, nil)
		case word == ")":
			stack[top-1] = append(stack[top-1], expr{list: stack[top]})
			stack = stack[:top]
		default:
			stack[top] = append(stack[top], expr{atom: strings.Trim(strings.TrimPrefix(word, "#"), `"`)})
		}
	}
	if len(stack) > 1 {
		return nil, errors.New("an open form")
	}
	return stack[0], nil
}

type rule struct {
	allow      bool
	operations []string
	filters    []expr
}

// request is one question that the kernel asks of a profile.
type request struct {
	op     string
	path   string            // of a file
	local  string            // "tcp HOST:PORT", "udp HOST:PORT" or "unix-socket PATH"
	remote string            // likewise
	facts  map[string]string // by the name of the filter that tests each
}

func fact(op, filter, value string) request {
	return request{op: op, facts: map[string]string{filter: value}}
}

// reading is one account of which rule decides among those that match, of which there is at least one.
type reading struct {
	name   string
	decide func(matching []rule, op string) bool
}

func last(rules []rule) bool { return rules[len(rules)-1].allow }

func prefer(rules []rule, preferred func(rule) bool) bool {
	if some := slices.DeleteFunc(slices.Clone(rules), func(r rule) bool { return !preferred(r) }); len(some) > 0 {
		return last(some)
	}
	return last(rules)
}

const denialWins = "any denial wins"

var readings = []reading{
	{"the last rule wins", func(rules []rule, _ string) bool { return last(rules) }},
	{"a specific operation beats its wildcard", func(rules []rule, op string) bool {
		return prefer(rules, func(r rule) bool { return slices.Contains(r.operations, op) })
	}},
	{denialWins, func(rules []rule, _ string) bool { return prefer(rules, func(r rule) bool { return !r.allow }) }},
	{"a filtered grant beats a bare denial", func(rules []rule, _ string) bool {
		return prefer(rules, func(r rule) bool { return len(r.filters) > 0 })
	}},
	{"a require-all grant beats a later denial", func(rules []rule, _ string) bool {
		return prefer(rules, func(r rule) bool { return r.allow && len(r.filters) > 0 && r.filters[0].list[0].atom == "require-all" })
	}},
}

// openByDefault is what a denying default is reported to leave open.
var openByDefault = strings.Fields(`process-info* nvram* iokit-get-properties file-map-executable system-fcntl
	syscall-unix file-link file-clone file-test-existence`)

type evaluator struct {
	rules  []rule
	params map[string]string
}

func load(plan *seatbelt.Plan) (*evaluator, error) {
	forms, err := parse(plan.Profile)
	if err != nil {
		return nil, err
	}
	if len(forms) != 2 || len(forms[0].list) != 2 || forms[0].list[0].atom != "version" || forms[1].list[0].atom != "begin" {
		return nil, errors.New("not a version and one form")
	}
	e := &evaluator{params: map[string]string{}}
	for _, param := range plan.Params {
		key, value, _ := strings.Cut(param, "=")
		e.params[key] = value
	}
	for _, form := range forms[1].list[1:] {
		r := rule{allow: form.list[0].atom == "allow"}
		if !r.allow && form.list[0].atom != "deny" {
			return nil, fmt.Errorf("%v is no rule", form)
		}
		for _, item := range form.list[1:] {
			if item.list == nil {
				r.operations = append(r.operations, item.atom)
			} else {
				r.filters = append(r.filters, item)
			}
		}
		e.rules = append(e.rules, r)
	}
	return e, nil
}

func names(operations []string, op string) bool {
	return slices.ContainsFunc(operations, func(name string) bool {
		family, wild := strings.CutSuffix(name, "*")
		return name == op || wild && strings.HasPrefix(op, family)
	})
}

// allows reports whether all the requests pass.
func (e *evaluator) allows(how reading, requests ...request) bool {
	return !slices.ContainsFunc(requests, func(q request) bool {
		fallback := true
		var matching []rule
		for _, r := range e.rules {
			if slices.Contains(r.operations, "default") {
				fallback = r.allow || names(openByDefault, q.op)
			} else if names(r.operations, q.op) && (len(r.filters) == 0 || e.matchesAny(r.filters, q)) {
				matching = append(matching, r)
			}
		}
		if len(matching) == 0 {
			return !fallback
		}
		return !how.decide(matching, q.op)
	})
}

func (e *evaluator) matchesAny(filters []expr, q request) bool {
	return slices.ContainsFunc(filters, func(f expr) bool { return e.matches(f, q) })
}

func (e *evaluator) value(x expr) string {
	if x.list == nil {
		return x.atom
	}
	value, ok := e.params[x.list[1].atom]
	if x.list[0].atom != "param" || !ok {
		panic(fmt.Sprintf("%v has no value", x))
	}
	return value
}

func (e *evaluator) matches(f expr, q request) bool {
	switch name, args := f.list[0].atom, f.list[1:]; name {
	case "require-all":
		return !slices.ContainsFunc(args, func(f expr) bool { return !e.matches(f, q) })
	case "require-not":
		return !e.matches(args[0], q)
	case "literal":
		return q.path == e.value(args[0])
	case "subpath":
		dir := e.value(args[0])
		// By one account it does not match the creation of the directory itself.
		return q.path == dir && q.op != "file-write-create" || strings.HasPrefix(q.path, strings.TrimSuffix(dir, "/")+"/")
	case "regex":
		return regexp.MustCompile(args[0].atom).MatchString(q.path)
	case "local":
		return e.matchesAddress(args, q.local, name == "local" && q.op == "network-outbound")
	case "remote":
		return e.matchesAddress(args, q.remote, false)
	case "sysctl-name-prefix", "ipc-posix-name-prefix":
		return strings.HasPrefix(q.facts[strings.TrimSuffix(name, "-prefix")], args[0].atom)
	case "global-name", "sysctl-name", "ipc-posix-name", "target", "vnode-type", "extension", "ioctl-command", "fcntl-command",
		"syscall-number", "socket-domain":
		return slices.ContainsFunc(args, func(x expr) bool { return x.atom == q.facts[name] })
	default:
		panic("unknown filter " + name)
	}
}

// matchesAddress takes "localhost" for this machine. A socket that is not bound matches any local address.
func (e *evaluator) matchesAddress(args []expr, address string, unbound bool) bool {
	protocol, at, _ := strings.Cut(address, " ")
	wanted := args[0].atom
	switch {
	case wanted == "unix-socket":
		return protocol == wanted && (len(args) == 1 || e.matches(args[1], request{path: at}))
	case unbound:
		return true
	case protocol != wanted && (wanted != "ip" || protocol != "tcp" && protocol != "udp"):
		return false
	}
	host, port, _ := strings.Cut(at, ":")
	wantedHost, wantedPort, _ := strings.Cut(args[1].atom, ":")
	return (wantedHost == "*" || wantedHost == host) && (wantedPort == "*" || wantedPort == port)
}
