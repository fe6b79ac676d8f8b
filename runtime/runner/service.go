package runner

import (
	"cmp"
	"crypto/rand"
	"encoding/hex"
	"errors"
	"fmt"
	"net"
	"net/http"
	"slices"
	"strings"
	"time"

	"golang.org/x/net/netutil"

	"oz0/runtime/job"
	"oz0/runtime/session"
)

// The variables that tell a session where the node listens.
const (
	ReportEnv = "OZ0_REPORT_URL"
	MCPEnv    = "OZ0_MCP_URL" // only if the tenant has MCP servers
)

const (
	maxConnections = 64
	maxReport      = 16 << 10
)

// newService returns the node's side of a job: its reports and, unless tools is nil, its tools.
// On a tier without a network of its own anyone on the machine can connect, so the paths are secret.
func newService(j *job.Job, tools http.Handler) (session.Service, *http.Server) {
	secret := "/" + rand.Text()
	mux := http.NewServeMux()
	mux.Handle("POST "+secret+"/report/{class}", reports{j})
	mcpPath := ""
	if tools != nil {
		mcpPath = secret + "/mcp"
		mux.Handle(mcpPath, tools)
	}
	server := &http.Server{Handler: mux, ReadHeaderTimeout: time.Minute, IdleTimeout: time.Minute, MaxHeaderBytes: maxReport}
	return session.Service{
		Name: "job", MCPPath: mcpPath,
		Env: func(addr string) []string {
			env := []string{ReportEnv + "=http://" + addr + secret + "/report"}
			if tools != nil {
				env = append(env, MCPEnv+"=http://"+addr+mcpPath)
			}
			return env
		},
		Serve: func(l net.Listener) { _ = server.Serve(netutil.LimitListener(l, maxConnections)) },
	}, server
}

// reports takes what a session says about its own work, and records it as a claim.
type reports struct{ job *job.Job }

func (h reports) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	r.Body = http.MaxBytesReader(w, r.Body, maxReport)
	claim, err := parseClaim(r)
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
	} else if err := h.job.Log(claim); errors.Is(err, job.ErrJournalFull) {
		http.Error(w, err.Error(), http.StatusInsufficientStorage)
	} else if err != nil {
		http.Error(w, "the node could not record the report", http.StatusInternalServerError)
	} else {
		w.WriteHeader(http.StatusNoContent)
	}
}

func parseClaim(r *http.Request) (job.Event, error) {
	if err := r.ParseForm(); err != nil {
		return job.Event{}, fmt.Errorf("%w: send a form of up to %d KiB", err, maxReport>>10)
	}
	e := job.Event{
		Class: job.Class(r.PathValue("class")), Claimed: true,
		Name: r.Form.Get("name"), Detail: r.Form.Get("detail"), Digest: r.Form.Get("digest"), Role: r.Form.Get("role"),
	}
	if !slices.Contains([]job.Class{job.Input, job.Step, job.Approval, job.Result}, e.Class) {
		return e, errors.New("report to /input, /step, /approval or /outcome")
	}
	const usage = "send a form with name, and any of detail, digest and role, once each"
	for field, values := range r.Form {
		if len(values) > 1 || !slices.Contains([]string{"name", "detail", "digest", "role"}, field) {
			return e, errors.New(usage)
		}
	}
	if e.Name == "" {
		return e, errors.New(usage)
	}
	e.Digest = cmp.Or(e.Digest, job.Digest([]byte(e.Name+"\n"+e.Detail)))
	digits, ok := strings.CutPrefix(e.Digest, "sha256:")
	if sum, err := hex.DecodeString(digits); !ok || err != nil || len(sum) != 32 {
		return e, errors.New("write the digest as sha256: and 64 hexadecimal digits")
	}
	return e, nil
}
