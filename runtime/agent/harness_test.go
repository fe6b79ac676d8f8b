package agent_test

import (
	"bytes"
	"crypto/rand"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"testing"

	"oz0/runtime/sessiontest"
	"oz0/tiers"
)

// toolScript is what the model asks for. It also copies all that the session can learn of its processes.
const toolScript = `sed -i.old s/before/after/ note.txt; { env; cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline; } > seen 2>/dev/null; echo edit""ed`

// harness is a shipped harness with a stand-in for its model's API.
type harness struct {
	name, program, variable, header, prefix, ownHost, path string
	// reply gives the events of one answer: the tool call, or else the last words.
	reply func(call bool) []string
}

func quoted(s string) string {
	b, _ := json.Marshal(s)
	return string(b)
}

func messagesAPI(call bool) []string {
	block, delta, stop := `{"type":"text","text":""}`, `{"type":"text_delta","text":"All done."}`, "end_turn"
	if call {
		block, stop = `{"type":"tool_use","id":"toolu_1","name":"Bash","input":{}}`, "tool_use"
		delta = `{"type":"input_json_delta","partial_json":` + quoted(`{"command":`+quoted(toolScript)+`}`) + `}`
	}
	return []string{
		`{"type":"message_start","message":{"id":"msg_` + stop + `","type":"message","role":"assistant","model":"m","content":[],"usage":{"input_tokens":1,"output_tokens":1}}}`,
		`{"type":"content_block_start","index":0,"content_block":` + block + `}`,
		`{"type":"content_block_delta","index":0,"delta":` + delta + `}`,
		`{"type":"content_block_stop","index":0}`,
		`{"type":"message_delta","delta":{"stop_reason":"` + stop + `"},"usage":{"output_tokens":1}}`,
		`{"type":"message_stop"}`,
	}
}

func responsesAPI(call bool) []string {
	item := `{"type":"message","role":"assistant","id":"msg_1","content":[{"type":"output_text","text":"All done."}]}`
	if call {
		item = `{"type":"function_call","call_id":"call_1","name":"exec_command","arguments":` + quoted(`{"cmd":`+quoted(toolScript)+`}`) + `}`
	}
	return []string{
		`{"type":"response.created","response":{"id":"resp_1"}}`,
		`{"type":"response.output_item.done","item":` + item + `}`,
		`{"type":"response.completed","response":{"id":"resp_1"}}`,
	}
}

func TestShippedHarnesses(t *testing.T) {
	for _, h := range []harness{
		{"claude-code", "claude", "ANTHROPIC_API_KEY", "x-api-key", "", "api.anthropic.com", "/v1/messages", messagesAPI},
		{"codex", "codex", "OPENAI_API_KEY", "Authorization", "Bearer ", "api.openai.com", "/v1/responses", responsesAPI},
	} {
		for _, tier := range sessiontest.Sandboxes() {
			t.Run(h.name+"/"+string(tier), func(t *testing.T) {
				if _, err := exec.LookPath(h.program); err != nil && os.Getenv("CI") != "" && runtime.GOOS == "linux" {
					t.Fatal(err)
				} else if err != nil {
					t.Skip(err)
				}
				t.Parallel()
				h.editsAFile(t, tier)
			})
		}
	}
}

func (h harness) editsAFile(t *testing.T, tier tiers.Name) {
	data, dir, work := sessiontest.DataDir(t), sessiontest.Dir(t), sessiontest.Dir(t)
	key := "real-" + rand.Text()
	var mu sync.Mutex
	var requests []string
	api := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		if r.URL.Path != h.path {
			http.NotFound(w, r)
			return
		}
		if got := r.Header.Get(h.header); got != h.prefix+key {
			t.Errorf("the API got the key %q", got)
		}
		if len(holding(data, "oz0-stand-in-")) == 0 || len(holding(data, key)) > 0 {
			t.Errorf("the running session's bundle has no stand-in, or the real key is in %v", holding(data, key))
		}
		mu.Lock()
		defer mu.Unlock()
		requests = append(requests, string(body))
		w.Header().Set("Content-Type", "text/event-stream")
		for _, event := range h.reply(len(requests) == 1) {
			_, _ = fmt.Fprintf(w, "event: %s\ndata: %s\n\n", strings.Split(event, `"`)[3], event)
		}
	}))
	defer api.Close()
	for path, content := range map[string]string{
		dir + "/ca.pem":     string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: api.Certificate().Raw})),
		dir + "/agent.yaml": "name: editor\nharness: " + h.name + "\ninstructions: Keep to the house style.\nverify: grep -q after note.txt\n",
		work + "/note.txt":  "before\n",
		data + "/tenant.yaml": fmt.Sprintf("egress: ['!%s']\ncredentials: [{name: %s, header: %s, host: '%s'}]\n",
			h.ownHost, h.variable, h.header, api.Listener.Addr()),
	} {
		if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
	}

	cmd := exec.CommandContext(t.Context(), sessiontest.Program(t, "oz0"), "--data-dir", data, "--log-level", "debug",
		"run", dir+"/agent.yaml", "--tier", string(tier), "--workdir", work, "--job", "edit", "--timeout", "2m", "--", "Edit the note.")
	cmd.Env = append(os.Environ(), h.variable+"="+key, "SSL_CERT_FILE="+dir+"/ca.pem")
	out := sessiontest.Run(t, cmd)
	mu.Lock()
	defer mu.Unlock()
	if note, _ := os.ReadFile(work + "/note.txt"); string(note) != "after\n" || out.Code != 0 || !strings.Contains(out.Stdout, "All done.") {
		t.Fatalf("the note is %q after %d requests and %+v", note, len(requests), out)
	}
	for _, want := range []string{"Edit the note.", "Keep to the house style.", "edited"} {
		if !strings.Contains(requests[len(requests)-1], want) {
			t.Errorf("the model was never told %q", want)
		}
	}
	if strings.Contains(out.Stderr, "egress proxy refused") {
		t.Errorf("the harness wanted another host: %s", out.Stderr)
	}
	if len(holding(work, h.variable+"=oz0-stand-in-")) == 0 {
		t.Error("the tool call saw no stand-in")
	}
	if files := append(holding(data, key), holding(work, key)...); len(files) > 0 || strings.Contains(fmt.Sprint(out, requests), key) {
		t.Errorf("the real key is in the output, a request's body or %v", files)
	}
	if state, _ := filepath.Glob(data + "/jobs/edit/home/." + h.program + "/*"); len(state) == 0 {
		t.Error("the harness kept no state in the job's HOME")
	}
}

// holding lists the files below dir that hold text.
func holding(dir, text string) (files []string) {
	_ = filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			if content, _ := os.ReadFile(path); bytes.Contains(content, []byte(text)) {
				files = append(files, path)
			}
		}
		return nil
	})
	return files
}
