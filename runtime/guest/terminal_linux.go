package guest

import (
	"bytes"
	"io"

	"golang.org/x/sys/unix"
)

const getTermios, setTermios = unix.TCGETS, unix.TCSETS

// maxLine is the longest line that a terminal edits.
const maxLine = 4095

// mender does what gVisor's line discipline leaves out. There Ctrl-C waits behind any line that is
// unread, is not echoed and leaves half a line for the next reader, and Ctrl-U erases nothing.
type mender struct {
	*terminal
	typed int // bytes since the last line ended
}

func (t *terminal) mendedKeys() io.Writer { return &mender{terminal: t} }

func (m *mender) Write(keys []byte) (int, error) {
	modes := &Modes{}
	m.control(func(fd int) {
		if now, err := ReadModes(fd); err == nil {
			modes = now
		}
	})
	on := func(flags uint32) bool { return modes.Lflag&flags == flags }
	var out []byte
	for _, key := range keys {
		switch cc := modes.Cc; {
		case key == 0: // stands for a key that is turned off
		case on(unix.ISIG) && (key == cc[unix.VINTR] || key == cc[unix.VQUIT] || key == cc[unix.VSUSP]):
			if !on(unix.NOFLSH) {
				out, m.typed = out[:0], 0
				m.control(func(fd int) { _ = unix.IoctlSetInt(fd, unix.TCFLSH, unix.TCOFLUSH) }) // our output is the command's input
			}
			if on(unix.ECHO | unix.ECHOCTL) {
				_, _ = m.stream.Write([]byte{'^', key ^ 0x40})
			}
		case on(unix.ICANON) && key == cc[unix.VKILL]:
			out, m.typed = append(out, bytes.Repeat([]byte{cc[unix.VERASE]}, m.typed)...), 0
			continue
		case key == '\r' || key == '\n':
			m.typed = 0
		default:
			m.typed = min(m.typed+1, maxLine)
		}
		out = append(out, key)
	}
	_, err := m.master.Write(out)
	return len(keys), err
}
