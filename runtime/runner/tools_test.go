package runner_test

import (
	"context"
	"encoding/json"
	"fmt"
	"log"
	"os"
	"strings"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"oz0/runtime/clearance"
	"oz0/runtime/runner"
	"oz0/runtime/sessiontest"
)

// TestMain doubles as the tenant's MCP server, and as the client in a session.
func TestMain(m *testing.M) {
	var err error
	switch os.Args[len(os.Args)-1] {
	case "mcp-server":
		err = serveTools()
	case "mcp-client":
		err = callTools()
	default:
		os.Exit(m.Run())
	}
	if err != nil {
		log.Fatal(err)
	}
}

func serveTools() error {
	server := mcp.NewServer(&mcp.Implementation{Name: "people"}, nil)
	for _, name := range []string{"holidays", "raised", "salary"} {
		server.AddTool(&mcp.Tool{Name: name, InputSchema: json.RawMessage(`{"type":"object"}`)}, func(context.Context, *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
			result := &mcp.CallToolResult{Content: []mcp.Content{&mcp.TextContent{Text: name}}}
			if name == "raised" {
				result.Meta = mcp.Meta{clearance.LabelKey: map[string]string{"level": "internal"}}
			}
			return result, nil
		})
	}
	return server.Run(context.Background(), &mcp.StdioTransport{})
}

func callTools() error {
	ctx := context.Background()
	client, err := mcp.NewClient(&mcp.Implementation{Name: "agent"}, nil).Connect(ctx, &mcp.StreamableClientTransport{Endpoint: os.Getenv(runner.MCPEnv)}, nil)
	if err != nil {
		return err
	}
	for tool, err := range client.Tools(ctx, nil) {
		if err != nil {
			return err
		}
		result, err := client.CallTool(ctx, &mcp.CallToolParams{Name: tool.Name})
		if err != nil {
			return err
		}
		fmt.Print(strings.ReplaceAll(result.Content[0].(*mcp.TextContent).Text, clearance.Notice, "-"), " ")
	}
	return client.Close()
}

func TestAClientInASessionReadsOnlyWhatItIsClearedFor(t *testing.T) {
	self, err := os.Executable()
	if err != nil {
		t.Fatal(err)
	}
	for _, tier := range sessiontest.Sandboxes() {
		t.Run(string(tier), func(t *testing.T) {
			s := newSite(t)
			s.write(s.data, "tenant.yaml", fmt.Sprintf(`
levels: [public, internal, secret]
agents:
  demoted: {clearance: {level: internal}}
mcp:
  people:
    command: [%q, mcp-server]
    label: public
    tools: {salary: {level: secret, compartments: [hr]}}
`, self))
			const all = `clearance: {level: secret, compartments: ["*"]}`
			reads := func(want, name, fields string, flags ...string) {
				t.Helper()
				args := append([]string{"run", s.agent(name, fields), "--job", name, "--tier", string(tier), "--read", self}, flags...)
				if got := s.oz0(0, append(args, "--", self+" mcp-client")...); got != want {
					t.Errorf("%s read %q, want %q", name, got, want)
				}
			}
			reads("holidays raised salary ", "payroll", all)
			reads("holidays - - ", "triage", "clearance: {level: public}")
			reads("holidays raised - ", "demoted", all)
			reads("holidays - - ", "second", all, "--from", "triage")
			reads("holidays - - ", "third", "", "--from", "second")
			s.has(s.oz0(0, "job", "show", "triage"), "people__holidays: passed", "people__salary: withheld")
			s.has(s.oz0(125, "run", s.agent("odd", "clearance: {level: top}"), "--", "true"), "not one of the tenant's")
		})
	}
}

func TestAHarnessIsToldOfTheToolsOnlyIfThereAreAny(t *testing.T) {
	s := newSite(t)
	s.write(s.agents, "plugin.yaml", "name: p\nharness: {command: [echo], mcp_args: [\"{{mcp_url}}\"]}\n")
	path := s.write(s.agents, "agents/a.yaml", "harness: p\nverify: echo $OZ0_MCP_URL\n")
	if out := s.oz0(0, "run", path); out != "\n\n" {
		t.Errorf("with no servers: %q", out)
	}
	s.write(s.data, "tenant.yaml", "mcp: {people: {command: [\"true\"]}}\n")
	if out := s.oz0(0, "run", path); strings.Count(out, "/mcp\n") != 2 {
		t.Errorf("with a server: %q", out)
	}
}
