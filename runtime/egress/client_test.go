package egress

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
)

const javaClient = `import java.net.*; import java.net.http.*;
class Get { public static void main(String[] a) throws Exception {
  System.out.println(new String(new URL(a[0]).openStream().readAllBytes()));
  System.out.println(HttpClient.newHttpClient().send(HttpRequest.newBuilder(URI.create(a[0])).build(), HttpResponse.BodyHandlers.ofString()).body());
  new URL(a[1]).openStream();
}}`

// shell runs scripts with nothing but what a session is given, and trust in the test sites.
func shell(t *testing.T, w *world, token string) (dir string, run func(script string) string) {
	dir = filepath.Join(t.TempDir(), "it's a dir")
	check(os.Mkdir(dir, 0o700))
	for name, content := range Files() {
		check(os.WriteFile(filepath.Join(dir, name), content, 0o600))
	}
	helper := filepath.Join(dir, "helper")
	check(os.Symlink(must(os.Executable()), helper))
	env := append(Env(w.addr, token, helper, dir), "PATH="+os.Getenv("PATH")+":/usr/sbin", "HOME="+dir)
	for _, name := range []string{"SSL_CERT_FILE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "NODE_EXTRA_CA_CERTS", "PIP_CERT"} {
		env = append(env, name+"="+certFile)
	}
	return dir, func(script string) string {
		cmd := exec.CommandContext(t.Context(), "sh", "-c", script)
		cmd.Dir, cmd.Env = dir, env
		out, _ := cmd.CombinedOutput()
		return string(out)
	}
}

func needs(t *testing.T, run func(string) string, tool string) {
	switch {
	case run("command -v "+tool) != "":
	case os.Getenv("CI") != "" && runtime.GOOS == "linux":
		t.Fatalf("%s is not installed", tool)
	default:
		t.Skipf("%s is not installed", tool)
	}
}

func registries(w http.ResponseWriter, r *http.Request) {
	switch r.URL.Path {
	case "/repo/info/refs":
		_, _ = io.WriteString(w, strings.Repeat("a", 40)+"\trefs/heads/served\n")
	case "/repo/HEAD":
		_, _ = io.WriteString(w, "ref: refs/heads/served\n")
	case "/thing":
		_, _ = io.WriteString(w, `{"name":"thing","dist-tags":{"latest":"1.0.0"},"versions":{"1.0.0":{"name":"thing","version":"1.0.0","description":"served"}}}`)
	case "/simple/served/":
		w.Header().Set("Content-Type", "text/html")
		_, _ = io.WriteString(w, `<a href="served-1.0-py3-none-any.whl">x</a>`)
	case "/example.test/m/@v/list":
		_, _ = io.WriteString(w, "v1.0.0-served\n")
	case "/":
		_, _ = io.WriteString(w, "served\n")
	default:
		http.NotFound(w, r)
	}
}

func TestRealClients(t *testing.T) {
	secure, plain := site(t, true, registries), site(t, false, registries)
	const fetchJS = `node -e 'fetch(process.argv[1]).then(r => r.text()).then(console.log, e => console.log(e.cause.message))' `
	for _, c := range []struct{ tool, script, served, refused string }{
		{"curl", `curl -sS $HTTPS; curl -sS $HTTP; curl -sS -x socks5h${ALL_PROXY#http} $HTTPS; curl -sS $NO`, "served\nserved\nserved\n", "403"},
		{"git", `git ls-remote $HTTPS/repo; git ls-remote $NO/repo`, "refs/heads/served", "403"},
		{"node", fetchJS + `$HTTPS;` + fetchJS + `$HTTP;` + fetchJS + `$OWN;` + fetchJS + `$NO`, "served\n\nserved\n\nserved\n", "add to the agent's egress"},
		{"npm", `npm view --no-update-notifier --fetch-retries 0 --cafile "$SSL_CERT_FILE" --registry $HTTPS thing description`, "served", ""},
		{"python3", `python3 -c 'import sys, urllib.request as r; [print(r.urlopen(u).read()) for u in sys.argv[1:]]' $HTTPS $NO`, "b'served", "add to the agent's egress"},
		{"pip3", `PIP_CONFIG_FILE=/dev/null pip3 --disable-pip-version-check index versions -i $HTTPS/simple served`, "served (1.0)", ""},
		{"go", `GOTOOLCHAIN=local GOSUMDB=off GOPROXY=$HTTPS go list -m -versions -retracted example.test/m`, "v1.0.0-served", ""},
		{"java", `keytool -importcert -noprompt -file "$SSL_CERT_FILE" -keystore trust -storetype JKS -storepass secret &&
			java -Djavax.net.ssl.trustStore=trust Get.java $HTTPS $NO`, "served\n\nserved\n", "add to the agent's egress"},
	} {
		for _, token := range []string{"", "t0ken"} {
			if c.tool == "java" && token != "" {
				continue // the JDK takes a proxy password only from code
			}
			t.Run(c.tool+"/"+token, func(t *testing.T) {
				t.Parallel()
				w := newWorld(t, "a.example.test:"+secure+" a.example.test:"+plain, Config{Token: token})
				dir, run := shell(t, w, token)
				needs(t, run, c.tool)
				check(os.WriteFile(filepath.Join(dir, "Get.java"), []byte(javaClient), 0o600))
				out := run(fmt.Sprintf("HTTPS=https://a.example.test:%[1]s NO=https://no.example.test:%[1]s HTTP=http://a.example.test:%[2]s OWN=http://localhost:%[2]s\n%s", secure, plain, c.script))
				contains(t, out, c.served)
				if c.refused != "" {
					contains(t, Summary(w.Refused(), "j"), "no.example.test")
				}
				if c.tool != "node" || strings.HasPrefix(run("node -v"), "v20.") { // later ones drop the status line
					contains(t, out, c.refused)
				}
			})
		}
	}
}

func TestGitOverSSH(t *testing.T) {
	t.Parallel()
	if _, err := os.Stat("/run/sshd"); err != nil && os.Getuid() == 0 && runtime.GOOS == "linux" {
		check(os.Mkdir("/run/sshd", 0o755)) // root's sshd will not start without it
	}
	daemon := make(chan *exec.Cmd, 1)
	port := tcpServer(t, func(c net.Conn) {
		socket, cmd := must(c.(*net.TCPConn).File()), <-daemon
		defer socket.Close()
		cmd.Stdin, cmd.Stdout = socket, socket
		_ = cmd.Run()
	})
	dir, run := shell(t, newWorld(t, "git.example.test:"+port, Config{Token: "t0ken"}), "t0ken")
	needs(t, run, "sshd")
	keys := t.TempDir()
	equal(t, "set-up", run(`cd `+keys+` && ssh-keygen -q -t ed25519 -N '' -f key && git init -q -b served repo &&
		git -C repo -c user.name=t -c user.email=t@example.test commit -q --allow-empty -m m`), "")
	sshd := exec.Command(strings.TrimSpace(run("command -v sshd")), "-i", "-f", "/dev/null", "-h", keys+"/key",
		"-o", "AuthorizedKeysFile="+keys+"/key.pub", "-o", "StrictModes=no", "-o", "UseDNS=no")
	sshd.Dir = dir
	daemon <- sshd

	lsRemote := `GIT_SSH_COMMAND="$GIT_SSH_COMMAND -F /dev/null -i ` + keys + `/key -o BatchMode=yes -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null" ` +
		`git ls-remote ssh://` + must(user.Current()).Username + "@"
	contains(t, run(lsRemote+"git.example.test:"+port+keys+"/repo"), "refs/heads/served")
	contains(t, run(lsRemote+"git.example.test/repo"), "refused git.example.test:22", "- git.example.test:22")
}
