package conformance

import (
	"crypto/rand"
	"fmt"
	"net/http"
	"os/exec"
	"strings"
)

func keysStayOutside(t *T) {
	key := "real-" + rand.Text()
	// grep prints the files that hold the key, and then those that hold the stand-in, to show that it reads them.
	search := func() string {
		out, _ := exec.Command("/bin/sh", "-c", `cd "$0"; find run jobs -type f -exec grep -l -e "$1" {} + | sed 's/^/KEY IN /'
			find run -type f -exec grep -l oz0-stand-in {} +`, t.Data, key).Output()
		return string(out)
	}
	_, port := t.serveWeb(func(w http.ResponseWriter, r *http.Request) {
		sent := r.Header.Get("Authorization")
		_, _ = fmt.Fprintf(w, "%s real=%t %s\n%s", r.URL.Path, sent == "Bearer "+key, sent, search())
	})
	credential := "credentials: [{name: API_KEY, header: Authorization, host: 'localhost:" + port + "', base_url_env: API_URL, base_path: /v1}]\n"
	node := []string{"API_KEY=" + key, "SSL_CERT_FILE=" + t.Work + "/ca.pem"}
	const get = `"$PROBE" probe get "$API_URL/models" `

	t.write(t.Data+"/tenant.yaml", credential)
	out := t.outside(node, []string{"--job", "keyed"}, get+`"Authorization:Bearer $API_KEY"
		! `+get+`"Authorization:Bearer guess"
		! `+probing("hello", "http", "localhost:"+port, "localhost")+`
		env; cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline 2>/dev/null || true`) + search()
	t.mentions("the session's output", out, "/v1/models real=true Bearer "+strings.Repeat("*", len(key)),
		"config.json", "401 ", "refused localhost:"+port, "API_KEY=oz0-stand-in-")
	if strings.Contains(out, key) || strings.Contains(out, "KEY IN") {
		t.Fatalf("the real key got out: %s", out)
	}

	passed := t.CLI("run", "--env", "COPY="+key, "--", "true")
	passed.Env = append(passed.Environ(), node...)
	refusal, _ := passed.CombinedOutput()
	t.mentions("the key passed by hand", string(refusal), "COPY holds a credential's real key")

	t.write(t.Data+"/tenant.yaml", credential+`egress: ["!localhost"]`)
	t.mentions("a denied host", t.outside(node, nil, "! "+get+`"Authorization:Bearer $API_KEY"`), "403 ", "!localhost denies it")
}
