package measure

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"runtime"
	"slices"
	"strings"
	"testing"
)

func TestInterleave(t *testing.T) {
	order := ""
	trial := func(name string, samples ...float64) Trial {
		return func(context.Context) (v float64, _ error) {
			if order += name; len(samples) == 0 {
				return 0, errors.New("spent")
			}
			v, samples = samples[0], samples[1:]
			return v, nil
		}
	}
	got := Interleave(t.Context(), 4, []Trial{trial("a", 99, 4, 1, 2, 9), nil, trial("b", 1, 1)})
	if want := []Figure{{Median: 3, Min: 1, Max: 9, Samples: 4}, {}, {Error: "spent"}}; !slices.Equal(got, want) || order != "abbabaaa" {
		t.Errorf("got %v in the order %s, want %v", got, order, want)
	}
}

func TestTransferCountsBytes(t *testing.T) {
	server, err := Serve()
	if err != nil {
		t.Fatal(err)
	}
	defer server.Close()
	if err := transfer(Direct, server.Addr().String(), 3*chunk+1, 2*chunk-1); err != nil {
		t.Error(err)
	}
	t.Setenv("HTTPS_PROXY", "")
	if err := transfer(Tunnel, server.Addr().String(), 0, 0); err == nil {
		t.Error("a tunnel went around the proxy")
	}

	short, err := net.Listen("tcp4", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer short.Close()
	go func() {
		if conn, err := short.Accept(); err == nil {
			_, _ = conn.Read(make([]byte, 100))
			fmt.Fprint(conn, "0\nabc")
			conn.Close()
		}
	}()
	if err := transfer(Direct, short.Addr().String(), 0, 10); err == nil || !strings.Contains(err.Error(), "3 of 10 came down") {
		t.Errorf("a short download gave %v", err)
	}
}

func TestMemoryCountsDescendants(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("only Linux tells a proportional set size")
	}
	// The shell holds 20 MB, and is a child of timeout.
	idle, err := Host("/", os.Environ()).Under("timeout", "60", "sh", "-c", `held=$(yes | head -c 20000000); "$@"; :`, "sh").Idle(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	defer idle.Close()
	all, allErr := idle.Memory()(t.Context())
	only, err := idle.Memory("/usr/bin/timeout")(t.Context())
	if err := errors.Join(allErr, err); err != nil || all < 20e6 || only > 10e6 {
		t.Errorf("all %v, timeout alone %v: %v", all, only, err)
	}
}
