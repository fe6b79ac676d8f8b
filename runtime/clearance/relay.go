package clearance

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"sync"

	"github.com/hashicorp/go-hclog"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"oz0/runtime/job"
	"oz0/runtime/node"
)

// Notice is all that a model learns of a result above its clearance: even the label may be a secret.
const Notice = "The tool ran, but its result was withheld because it is above this agent's clearance. " +
	"Calling it again will not help. Go on without it, or say that someone with more clearance is needed."

// Config is what a relay needs.
type Config struct {
	Tenant *node.Tenant
	Limit  Limit
	Local  bool                  // data: local, which leaves out servers on other machines
	Record func(job.Event) error // takes every call, by digest
	Log    hclog.Logger
}

// Relay offers the tools of the tenant's servers to one job, as a single MCP server over
// streamable HTTP. It passes on tools alone: resources, prompts, logs and progress have no
// label, so they stay outside. The servers start with the first request.
type Relay struct {
	http.Handler
	cfg    Config
	ctx    context.Context
	cancel context.CancelFunc
	start  sync.Once
	server *mcp.Server

	mu        sync.Mutex
	upstreams []*upstream
}

func implementation() *mcp.Implementation { return &mcp.Implementation{Name: "oz0", Version: "1"} }

// NewRelay returns a relay, which the caller must close.
func NewRelay(cfg Config) *Relay {
	r := &Relay{cfg: cfg}
	r.ctx, r.cancel = context.WithCancel(context.Background())
	r.server = mcp.NewServer(implementation(), &mcp.ServerOptions{Capabilities: &mcp.ServerCapabilities{Tools: &mcp.ToolCapabilities{}}})
	r.Handler = mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server {
		r.start.Do(r.startServers)
		return r.server
	}, &mcp.StreamableHTTPOptions{Stateless: true, PropagateRequestCancellation: true})
	return r
}

// Close ends the calls in flight and the servers.
func (r *Relay) Close() {
	r.cancel()
	r.start.Do(func() {})
	var closing sync.WaitGroup
	for _, u := range r.upstreams {
		closing.Go(u.close)
	}
	closing.Wait()
}

func (r *Relay) startServers() {
	var starting sync.WaitGroup
	for _, server := range r.cfg.Tenant.MCP {
		if r.cfg.Local && !onNode(server) {
			_ = r.cfg.Record(job.Event{Class: job.Note, Name: "tools left out", Detail: server.Name + " is on another machine, and the job's data is local"})
			continue
		}
		starting.Go(func() {
			u, err := r.connect(server)
			if err != nil {
				r.unavailable(server.Name, err)
				return
			}
			r.mu.Lock()
			defer r.mu.Unlock()
			r.upstreams = append(r.upstreams, u)
			for _, tool := range u.tools {
				r.offer(u, tool)
			}
		})
	}
	starting.Wait()
}

func (r *Relay) unavailable(name string, err error) {
	if r.ctx.Err() == nil {
		r.cfg.Log.Error("the job goes without this MCP server or tool; --log-level debug shows what the server printed", "name", name, "error", err)
		_ = r.cfg.Record(job.Event{Class: job.Note, Name: "tools unavailable", Detail: name + ": " + err.Error()})
	}
}

func (r *Relay) offer(u *upstream, tool *mcp.Tool) {
	offered := *tool
	offered.Name = u.Name + "__" + tool.Name
	// The SDK's way to refuse a malformed schema is to panic.
	defer func() {
		if cause := recover(); cause != nil {
			r.unavailable(offered.Name, fmt.Errorf("%v", cause))
		}
	}()
	r.server.AddTool(&offered, func(ctx context.Context, req *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
		return r.call(ctx, u, tool.Name, req.Params.Arguments), nil
	})
}

// call is the gate. A failure is a result like any other, since its message may quote the data.
func (r *Relay) call(ctx context.Context, u *upstream, tool string, arguments json.RawMessage) *mcp.CallToolResult {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(r.ctx, cancel)()
	params := &mcp.CallToolParams{Name: tool}
	if len(arguments) > 0 {
		params.Arguments = arguments
	}
	result, err := u.session.CallTool(ctx, params)
	if err != nil {
		result = failure(err.Error())
	}
	encoded, _ := json.Marshal(result) // on failure it is empty, and so has an unknown label
	labels := resultLabels(toolLabel(u.MCPServer, tool), encoded)
	verdict := "passed"
	if !r.cfg.Limit.Admits(labels...) {
		verdict, result = "withheld", failure(Notice)
	}
	_ = r.cfg.Record(job.Event{
		Class: job.Step, Name: u.Name + "__" + tool, Role: "tool server", Digest: job.Digest(encoded),
		Detail: fmt.Sprintf("%s; arguments %s; label %s", verdict, job.Digest(arguments), describe(labels...)),
	})
	return &mcp.CallToolResult{Content: result.Content, StructuredContent: result.StructuredContent, IsError: result.IsError}
}

func failure(message string) *mcp.CallToolResult {
	return &mcp.CallToolResult{IsError: true, Content: []mcp.Content{&mcp.TextContent{Text: message}}}
}
