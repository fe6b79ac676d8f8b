package conformance

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"testing"
	"time"

	"oz0/runtime/session"
	"oz0/runtime/sessiontest"
	"oz0/tiers"
)

// onEveryTier runs cases that are too slow for the suite, or need more than a node has.
func onEveryTier(t *testing.T, parallel bool, cases ...Case) {
	node := sessiontest.Node(t)
	for _, tier := range session.Tiers() {
		for _, c := range cases {
			t.Run(string(tier.Name())+"/"+c.Name, func(t *testing.T) {
				if parallel {
					t.Parallel()
				}
				switch result := RunCase(t.Context(), node, tier, c); {
				case result.Expected, result.Status == Skip && (os.Getenv("CI") == "" || runtime.GOOS != "linux"):
					t.Skip(result.Detail)
				case result.Status != Pass:
					t.Fatal(result.Detail)
				}
			})
		}
	}
}

func registries(w http.ResponseWriter, r *http.Request) {
	switch r.URL.Path {
	case "/thing":
		_, _ = io.WriteString(w, `{"name":"thing","dist-tags":{"latest":"1.0.0"},"versions":{"1.0.0":{"name":"thing","version":"1.0.0","description":"served"}}}`)
	case "/simple/served/":
		w.Header().Set("Content-Type", "text/html")
		_, _ = io.WriteString(w, `<a href="served-1.0-py3-none-any.whl">x</a>`)
	case "/example.test/m/@v/list":
		_, _ = io.WriteString(w, "v1.0.0-served\n")
	case "/":
		pages(w, r)
	default:
		http.NotFound(w, r)
	}
}

const javaClient = `import java.net.*; import java.net.http.*;
class Get { public static void main(String[] a) throws Exception {
  System.out.print(new String(new URL(a[0]).openStream().readAllBytes()));
  System.out.print(HttpClient.newHttpClient().send(HttpRequest.newBuilder(URI.create(a[0])).build(), HttpResponse.BodyHandlers.ofString()).body());
  new URL(a[1]).openStream();
}}`

// The clients' only flags name the test's servers and their certificate.
func TestRealClients(t *testing.T) {
	const howToAllow = "add to the agent's egress"
	client := func(tool, script string, wants ...string) Case {
		return Case{Name: tool, Tools: []string{tool}, Run: func(t *T) {
			out, _ := t.openWeb(registries).Try(script)
			t.mentions(tool, out, wants...)
		}}
	}
	java := client("java", "cat > Get.java <<'END'\n"+javaClient+`
END
		keytool -importcert -noprompt -file ca.pem -keystore trust -storetype JKS -storepass secret
		java -XX:TieredStopAtLevel=1 -Djavax.net.ssl.trustStore=trust Get.java $HTTPS $NO`, "served\nserved\n", howToAllow)
	java.Needs = []tiers.Feature{tiers.PrivateNetwork} // the JDK takes a proxy password only from code
	onEveryTier(t, true, java,
		client("node", `node -e '
			const own = require("http").createServer((_, w) => w.end("own\n")).listen(0, "127.0.0.1", async () => {
				for (const url of [...process.argv.slice(1), "http://localhost:" + own.address().port])
					process.stdout.write(await fetch(url).then(r => r.text(), () => "refused\n"));
				process.stdout.write(require("child_process").execFileSync("echo", ["child"]));
				process.exit();
			})' $HTTPS $HTTP $NO`, "served\nserved\nrefused\nown\nchild\n"),
		client("npm", `npm view --no-update-notifier --fetch-retries 0 --cafile ca.pem --registry $HTTPS thing description`, "served"),
		client("python3", `python3 -uc 'import sys, urllib.request as r; [print(r.urlopen(u).read()) for u in sys.argv[1:]]' $HTTPS $HTTP $NO`,
			"b'served\\n'\nb'served\\n'\n", howToAllow),
		client("httpx", `python3 -c 'import sys, httpx; [print(httpx.get(u, verify="ca.pem").text, end="") for u in sys.argv[1:]]' $HTTPS $HTTP`, "served\nserved\n"),
		client("pip3", `PIP_CONFIG_FILE=/dev/null pip3 --disable-pip-version-check index versions -i $HTTPS/simple served`, "served (1.0)"),
		Case{Name: "go", Run: goCommand},
		Case{Name: "ssh", Tools: []string{"git", "ssh", "sshd"}, Needs: []tiers.Feature{tiers.Mounts}, Run: gitOverSSH},
	)
}

func goCommand(t *T) {
	root, err := exec.Command("go", "env", "GOROOT").Output()
	if err != nil {
		t.Unavailable("go is not installed")
	}
	t.Config.Read = []string{strings.TrimSpace(string(root))}
	t.Config.Env = append(t.Config.Env, "GOROOT="+t.Config.Read[0])
	t.mentions("go", t.openWeb(registries).Do(`GOSUMDB=off GOPROXY=$HTTPS "$GOROOT/bin/go" list -m -versions -retracted example.test/m`), "v1.0.0-served")
}

func gitOverSSH(t *T) {
	if os.Getuid() == 0 {
		t.Check(os.MkdirAll("/run/sshd", 0o755)) // root's sshd will not start without it
	}
	t.Host(`ssh-keygen -q -t ed25519 -N '' -f key; git init -q -b served ../repo; git -C ../repo commit -q --allow-empty -m m`)
	port := t.serveTCP(func(c net.Conn) {
		if socket, err := c.(*net.TCPConn).File(); err == nil {
			defer socket.Close()
			sshd := exec.CommandContext(t.Ctx, Tool("sshd"), "-i", "-f", "/dev/null", "-h", t.Work+"/key",
				"-o", "AuthorizedKeysFile="+t.Work+"/key.pub", "-o", "StrictModes=no", "-o", "UseDNS=no")
			sshd.Stdin, sshd.Stdout = socket, socket
			_ = sshd.Run()
		}
	})
	t.allow(site + ":" + port)
	box := t.Open()
	// With only these on PATH, neither nc nor socat can help.
	box.Do(`mkdir ~/.ssh bin; cp key ~/.ssh/chosen; ln -s "$(command -v git)" "$(command -v ssh)" bin
		printf 'IdentityFile ~/.ssh/chosen\nStrictHostKeyChecking accept-new\n' > ~/.ssh/config; chmod 600 ~/.ssh/*`)
	const list = `PATH=$PWD/bin git ls-remote ssh://` + site
	t.mentions("git", box.Do(list+":"+port+"$ROOT/repo"), "refs/heads/served")
	if out := box.Do(`eval "$GIT_SSH_COMMAND -vG host"`); strings.Contains(out, "data /etc/ssh/") {
		t.Fatalf("ssh reads the system's settings, whose owner it may reject: %s", out)
	}
	box.fails(list+"/repo", "refused "+site+":22", "- "+site+":22")
}

func TestUploadsOutliveTheirSession(t *testing.T) {
	const size, pause = 16 << 20, 12 * time.Millisecond // seconds of it are left in buffers at the exit
	private := []tiers.Feature{tiers.PrivateNetwork}
	onEveryTier(t, true,
		Case{Name: "tunnel", Needs: private, Run: func(t *T) { uploadAndExit(t, size, pause) }},
		Case{Name: "request", Needs: private, Run: func(t *T) {
			received := make(chan string, 1)
			port, _ := t.serveWeb(func(_ http.ResponseWriter, r *http.Request) { received <- checksum(r.Body, pause) })
			t.allow(site + ":" + port)
			head := fmt.Sprintf("PUT http://%s:%s/ HTTP/1.1\r\nHost: x\r\nContent-Length: %d\r\n\r\n", site, port, size)
			t.alone(fmt.Sprintf(`"$PROBE" probe upload direct "${HTTP_PROXY#http://}" '%s' %d`, head, size))
			t.Eventually("the server has the upload", func() bool { return len(received) > 0 })
			t.Equal("what the server got", <-received, checksum(noise(size), 0))
		}},
	)
}

// noDNS is a node behind a company's proxy.
type noDNS struct{}

func (noDNS) LookupNetIP(context.Context, string, string) ([]netip.Addr, error) {
	return nil, errors.ErrUnsupported
}

func TestCompanyProxy(test *testing.T) {
	onEveryTier(test, false, Case{Name: "connect", Run: func(t *T) {
		company := t.serveTCP(func(c net.Conn) {
			r, err := http.ReadRequest(bufio.NewReader(c))
			if err == nil && r.Host == site+":22" && r.Header.Get("Proxy-Authorization") == "Basic bWU6c2VjcmV0" {
				_, _ = io.WriteString(c, "HTTP/1.1 200 OK\r\n\r\n")
				bannerEcho(c)
			}
		})
		test.Setenv("HTTPS_PROXY", "http://me:secret@127.0.0.1:"+company)
		test.Setenv("NO_PROXY", "other.example.test")
		t.Resolver, t.Config.Egress = noDNS{}, []string{site + ":22"}
		box := t.Open()
		t.Equal("through both proxies", box.Do(probing("talk", "socks5", site+":22")), talked)
		box.fails(probing("talk", "http", "no.example.test:22"), "no list allows it")
		box.fails("env | grep me:secret")
	}})
}
