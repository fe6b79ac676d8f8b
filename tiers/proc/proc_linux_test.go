package proc

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"

	"golang.org/x/sys/unix"
)

func TestAProcessWithAMisleadingName(t *testing.T) {
	program := filepath.Join(t.TempDir(), "a) Z 1 (b")
	if err := os.Symlink("/bin/sh", program); err != nil {
		t.Fatal(err)
	}
	cmd := exec.Command(program, "-c", "read line")
	input, _ := cmd.StdinPipe()
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	defer cmd.Wait() //nolint:errcheck // read fails at the end of its input
	pid := cmd.Process.Pid
	if stat := StatOf(pid); stat.Parent != os.Getpid() || stat.Started == "" || !slices.Contains(Tree(os.Getppid()), pid) || Memory([]int{pid}) == 0 {
		t.Errorf("while it runs: %+v", stat)
	}
	input.Close()
	for err := error(unix.EINTR); errors.Is(err, unix.EINTR); {
		err = unix.Waitid(unix.P_PID, pid, nil, unix.WEXITED|unix.WNOWAIT, nil)
	}
	if stat := StatOf(pid); stat.Started != "" {
		t.Errorf("as a zombie: %+v", stat)
	}
}
