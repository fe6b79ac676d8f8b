package egress

import (
	_ "embed" // for the preload script
	"fmt"
	"io"
	"net"
	"net/url"
	"path"
	"strings"

	"oz0/runtime/egress/relay"
	"oz0/runtime/text"
)

const (
	proxyUser   = "oz0" // any name will do: only the password is checked
	preloadName = "node-fetch.cjs"
	// This stands in for the system's ssh_config. In a user namespace root's files look like nobody's, and
	// ssh gives up on any such file that is included.
	sshConfigName = "ssh_config"
)

//go:embed node-fetch.cjs
var preload string

// Files returns, by name, the files that a session must be able to read in the directory given to Env.
func Files() map[string][]byte {
	return map[string][]byte{preloadName: []byte(preload), sshConfigName: []byte("Include ~/.ssh/config\n")}
}

// Env returns the NAME=VALUE pairs that send ordinary tools to the proxy at addr (host:port). token may be
// empty. helper is the program whose `connect HOST PORT` calls Connect, and dir holds Files; both are paths as
// the session sees them.
func Env(addr, token, helper, dir string) []string {
	proxyURL := url.URL{Scheme: "http", Host: addr}                      // also for ALL_PROXY: gRPC and httpx choke on socks5
	java := []string{"-Daether.connector.http.useSystemProperties=true"} // Maven 3.9 otherwise ignores the rest
	for _, scheme := range []string{"http", "https"} {
		java = append(java, "-D"+scheme+".proxyHost="+proxyURL.Hostname(), "-D"+scheme+".proxyPort="+proxyURL.Port())
		if token != "" {
			java = append(java, "-D"+scheme+".proxyUser="+proxyUser, "-D"+scheme+".proxyPassword="+token)
		}
	}
	if token != "" {
		proxyURL.User = url.UserPassword(proxyUser, token)
		java = append(java, "-Djdk.http.auth.tunneling.disabledSchemes=",
			"-Djava.net.preferIPv4Stack=true") // to Seatbelt, ::ffff:127.0.0.1 is not localhost
	}
	proxyCommand := "ProxyCommand=" + strings.ReplaceAll(text.Shell(helper), "%", "%%") + " connect '%h' %p"
	script := strings.NewReplacer(`\`, `\\`, `"`, `\"`).Replace(path.Join(dir, preloadName))
	env := []string{
		"GIT_SSH_COMMAND=ssh -F " + text.Shell(path.Join(dir, sshConfigName)) + " -o " + text.Shell(proxyCommand),
		"NODE_USE_ENV_PROXY=1",
		`NODE_OPTIONS=--require "` + script + `"`,
		"JAVA_TOOL_OPTIONS=" + strings.Join(java, " "),
	}
	for _, name := range []string{"HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY"} {
		value := proxyURL.String()
		if name == "NO_PROXY" {
			value = "localhost,127.0.0.1,::1,0.0.0.0" // the session's own servers
		}
		env = append(env, name+"="+value, strings.ToLower(name)+"="+value)
	}
	return env
}

// Connect joins stdin and stdout to host and port through the proxy at proxyURL, as ssh's ProxyCommand.
// It returns when the server has no more to say; a refusal comes back as the error.
func Connect(proxyURL, host, port string, stdin io.Reader, stdout io.Writer) error {
	c, err := Tunnel(proxyURL, net.JoinHostPort(strings.Trim(host, "[]"), port))
	if err != nil {
		return err
	}
	defer c.Close()
	go func() {
		_, _ = io.Copy(c, stdin)
		relay.CloseWrite(c)
	}()
	_, err = io.Copy(stdout, c)
	return err
}

// Tunnel connects to address through the proxy at proxyURL, whose scheme chooses between CONNECT and SOCKS5.
func Tunnel(proxyURL, address string) (net.Conn, error) {
	t, err := parseTarget(address, 0)
	if err != nil {
		return nil, fmt.Errorf("connect %q: %w", address, err)
	}
	via, err := parseProxyURL(proxyURL)
	if err != nil {
		return nil, fmt.Errorf("the session's HTTPS_PROXY: %w", err)
	}
	raw, err := net.DialTimeout("tcp", via.Host, dialTime)
	if err != nil {
		return nil, fmt.Errorf("the session's proxy: %w", err)
	}
	c, err := openTunnel(raw, via, t.String())
	if err != nil {
		raw.Close()
	}
	return c, err
}
