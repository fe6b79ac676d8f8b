package clearance

import (
	"context"
	"fmt"
	"net/netip"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"oz0/runtime/node"
)

const (
	startTimeout = time.Minute
	stopTimeout  = 2 * time.Second
	maxTools     = 2000
)

// upstream is the node's connection to one of the tenant's servers.
type upstream struct {
	node.MCPServer
	session *mcp.ClientSession
	process *exec.Cmd // nil for a server with a URL
	tools   []*mcp.Tool
}

func (r *Relay) connect(server node.MCPServer) (*upstream, error) {
	u := &upstream{MCPServer: server}
	var transport mcp.Transport = &mcp.StreamableClientTransport{Endpoint: server.URL, DisableStandaloneSSE: true}
	if len(server.Command) > 0 {
		u.process = r.command(server)
		transport = &mcp.CommandTransport{Command: u.process, TerminateDuration: stopTimeout}
	}
	ctx, cancel := context.WithTimeout(r.ctx, startTimeout)
	defer cancel()
	// With no capabilities, a server cannot reach the model by sampling or by elicitation.
	client := mcp.NewClient(implementation(), &mcp.ClientOptions{Capabilities: &mcp.ClientCapabilities{}})
	var err error
	if u.session, err = client.Connect(ctx, transport, nil); err == nil {
		err = u.listTools(ctx)
	}
	if err != nil {
		u.close()
		return nil, err
	}
	return u, nil
}

// command prepares a server's process. It starts beside the tenant's file, because a launcher
// such as npx would run what a session left in the working directory, and it gets none of the node's keys.
func (r *Relay) command(server node.MCPServer) *exec.Cmd {
	cmd := exec.Command(server.Command[0], server.Command[1:]...)
	cmd.Dir = filepath.Dir(r.cfg.Tenant.Path)
	cmd.Env = []string{}
	for _, name := range []string{"PATH", "HOME", "USER", "LANG", "TZ", "TMPDIR"} {
		if value, ok := os.LookupEnv(name); ok {
			cmd.Env = append(cmd.Env, name+"="+value)
		}
	}
	for name, value := range server.Env {
		cmd.Env = append(cmd.Env, name+"="+value)
	}
	cmd.Stderr = r.cfg.Log.Named(server.Name).StandardWriter(&hclog.StandardLoggerOptions{ForceLevel: hclog.Debug})
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	cmd.WaitDelay = stopTimeout
	return cmd
}

func (u *upstream) listTools(ctx context.Context) error {
	for tool, err := range u.session.Tools(ctx, nil) {
		if err != nil {
			return err
		}
		if u.tools = append(u.tools, tool); len(u.tools) > maxTools {
			return fmt.Errorf("it lists more than %d tools", maxTools)
		}
	}
	return nil
}

func (u *upstream) close() {
	if u.session != nil {
		_ = u.session.Close()
	}
	if u.process != nil && u.process.Process != nil {
		_ = syscall.Kill(-u.process.Process.Pid, syscall.SIGKILL) // whatever the server started
	}
}

// onNode reports whether a call to the server stays on this machine.
func onNode(server node.MCPServer) bool {
	if len(server.Command) > 0 {
		return true
	}
	u, err := url.Parse(server.URL)
	if err != nil {
		return false
	}
	addr, err := netip.ParseAddr(u.Hostname())
	return u.Hostname() == "localhost" || err == nil && addr.IsLoopback()
}
