package session

import (
	"fmt"
	"io"

	"oz0/runtime/egress"
	"oz0/runtime/text"
)

// PrintNotices takes the session's Events until it ends, and prints those that a user should be told of.
func (s *Session) PrintNotices(w io.Writer) {
	for event := range s.events {
		if event.Kind.Notice() {
			fmt.Fprintf(w, "oz0: %s\n", text.Line(event.Detail))
		}
	}
}

// PrintRefusals sums up what the proxy has refused, if anything.
func (s *Session) PrintRefusals(w io.Writer) {
	summary := egress.Summary(s.net.proxy.Refused(), s.id)
	if summary == "" {
		return
	}
	if s.plan.Agent == nil {
		summary += "; without an agent, pass them with --egress"
	}
	fmt.Fprintln(w, summary)
}
