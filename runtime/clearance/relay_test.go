package clearance

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/hashicorp/go-hclog"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"oz0/runtime/job"
	"oz0/runtime/node"
)

// mirror is a server whose tools return their arguments as the result.
func mirror() *mcp.Server {
	server := mcp.NewServer(implementation(), nil)
	add := func(name string, handler mcp.ToolHandler) {
		server.AddTool(&mcp.Tool{Name: name, InputSchema: json.RawMessage(`{"type":"object"}`)}, handler)
	}
	for _, name := range []string{"open", "closed", "unlabelled"} {
		add(name, func(_ context.Context, req *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
			var result mcp.CallToolResult
			if err := json.Unmarshal(req.Params.Arguments, &result); err != nil || result.IsError {
				return nil, errors.New("failed on DATA")
			}
			return &result, nil
		})
	}
	add("self", func(context.Context, *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
		dir, err := os.Getwd()
		return failure(strings.Join([]string{strconv.Itoa(os.Getpid()), dir, os.Getenv("TEST_NODE_KEY")}, "\n")), err
	})
	server.AddResource(&mcp.Resource{URI: "file:///data", Name: "data"}, func(context.Context, *mcp.ReadResourceRequest) (*mcp.ReadResourceResult, error) {
		return &mcp.ReadResourceResult{Contents: []*mcp.ResourceContents{{Text: "DATA"}}}, nil
	})
	return server
}

func TestMain(m *testing.M) {
	if os.Getenv("TEST_MIRROR") == "" {
		os.Exit(m.Run())
	}
	_ = mirror().Run(context.Background(), &mcp.StdioTransport{})
}

type fixture struct {
	*mcp.ClientSession
	relay  *Relay
	mu     sync.Mutex
	events []job.Event
}

func start(t *testing.T, cfg Config, servers ...node.MCPServer) *fixture {
	f := &fixture{}
	cfg.Tenant, cfg.Log = newTenant(), hclog.NewNullLogger()
	cfg.Tenant.Path, cfg.Tenant.MCP = filepath.Join(t.TempDir(), "tenant.yaml"), servers
	cfg.Limit, _ = NewLimit(cfg.Tenant, holder("a", "internal", "hr"))
	cfg.Record = func(e job.Event) error {
		f.mu.Lock()
		defer f.mu.Unlock()
		f.events = append(f.events, e)
		return nil
	}
	f.relay = NewRelay(cfg)
	front := httptest.NewServer(f.relay)
	t.Cleanup(front.Close)
	t.Cleanup(f.relay.Close)
	var err error
	if f.ClientSession, err = mcp.NewClient(implementation(), nil).Connect(t.Context(), &mcp.StreamableClientTransport{Endpoint: front.URL}, nil); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { f.Close() })
	return f
}

func (f *fixture) call(t *testing.T, tool, arguments string) *mcp.CallToolResult {
	t.Helper()
	result, err := f.CallTool(t.Context(), &mcp.CallToolParams{Name: tool, Arguments: json.RawMessage(arguments)})
	if err != nil {
		t.Fatal(err)
	}
	return result
}

func process(t *testing.T) node.MCPServer {
	self, err := os.Executable()
	if err != nil {
		t.Fatal(err)
	}
	return node.MCPServer{Name: "run", Command: []string{self}, Env: map[string]string{"TEST_MIRROR": "1"},
		Tools: map[string]node.Label{"open": label("public"), "closed": label("secret"), "self": label("public")}}
}

func TestGate(t *testing.T) {
	server := mirror()
	remote := httptest.NewServer(mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return server }, nil))
	t.Cleanup(remote.Close)
	f := start(t, Config{}, process(t), node.MCPServer{Name: "web", URL: remote.URL, Label: &node.Label{Level: "internal"}, Tools: process(t).Tools})
	const data = `"content":[{"type":"text","text":"DATA"}],"structuredContent":{"x":"DATA"}`
	raise := func(label string) string { return `"_meta":{"ai.oz0/label":` + label + `}` }
	for _, c := range []struct {
		tool, result string
		passes       bool
	}{
		{"run__open", data, true},
		{"run__closed", data, false},
		{"run__unlabelled", data, false},
		{"web__unlabelled", data, true},
		{"web__closed", data, false},
		{"run__open", `"isError":true`, true},
		{"run__closed", `"isError":true`, false},
		{"run__open", data + "," + raise(`{"level":"internal","compartments":["hr"]}`), true},
		{"run__open", data + "," + raise(`{"level":"secret"}`), false},
		{"run__open", data + "," + raise(`{"compartments":["legal"]}`), false},
		{"run__open", data + "," + raise(`{"level":"DATA"}`), false},
		{"run__open", data + "," + raise(`{"level":"public","compartment":"legal"}`), false},
		{"run__closed", data + "," + raise(`{"level":"public"}`), false},
		{"run__open", `"content":[{"type":"text","text":"DATA",` + raise(`{"level":"secret"}`) + `}]`, false},
		{"run__open", `"content":[{"type":"resource","resource":{"uri":"a:b","text":"DATA",` + raise(`{"level":"secret"}`) + `}}]`, false},
	} {
		got, _ := json.Marshal(f.call(t, c.tool, "{"+c.result+"}"))
		if strings.Contains(string(got), "DATA") != c.passes || strings.Contains(string(got), Notice) == c.passes {
			t.Errorf("%s returning %s gave %s", c.tool, c.result, got)
		}
		if e := f.events[len(f.events)-1]; e.Name != c.tool || e.Digest == "" || strings.HasPrefix(e.Detail, "passed") != c.passes {
			t.Errorf("%s returning %s was recorded as %+v", c.tool, c.result, e)
		}
	}
	if got, err := f.ReadResource(t.Context(), &mcp.ReadResourceParams{URI: "file:///data"}); err == nil {
		t.Errorf("a resource went round the gate: %v", got)
	}
}

func TestServersRunApartFromTheJobAndEndWithIt(t *testing.T) {
	t.Setenv("TEST_NODE_KEY", "key")
	f := start(t, Config{}, process(t), node.MCPServer{Name: "broken", Command: []string{"false"}})
	self := strings.Split(f.call(t, "run__self", "{}").Content[0].(*mcp.TextContent).Text, "\n")
	if filepath.Base(self[1]) != filepath.Base(filepath.Dir(f.relay.cfg.Tenant.Path)) || self[2] != "" {
		t.Errorf("the server's directory and key are %q", self[1:])
	}
	if f.events[0].Name != "tools unavailable" {
		t.Errorf("the broken server left %+v", f.events)
	}
	pid, _ := strconv.Atoi(self[0])
	before := syscall.Kill(pid, 0)
	f.relay.Close()
	if after := syscall.Kill(pid, 0); before != nil || after == nil {
		t.Errorf("the server's process: %v before, %v after", before, after)
	}
}

func TestLocalDataReachesNoServerElsewhere(t *testing.T) {
	for address, want := range map[string]bool{"http://localhost:1": true, "http://[::1]:1/mcp": true, "https://tools.example.com": false, "http://localhost.example.com": false} {
		if onNode(node.MCPServer{URL: address}) != want {
			t.Errorf("%s is on the node: %v", address, !want)
		}
	}
	f := start(t, Config{Local: true}, process(t), node.MCPServer{Name: "far", URL: "elsewhere:"})
	if f.call(t, "run__open", `{"content":[]}`).IsError || f.events[0].Name != "tools left out" {
		t.Errorf("%+v", f.events)
	}
}
