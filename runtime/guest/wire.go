// Package guest is the init that runs inside a sandbox, and the wire on which the node talks to it.
//
// The node holds one socket to the init, the control channel:
//
//	node -> Boot            which loopback ports to serve
//	init -> Ready           with the listeners, if the tier lets descriptors out
//	node -> Attach          with a new socket: the channel of one command
//	init -> Want            a connection came in on a port; node -> Stream, with a socket to relay it to
//	node -> Dial            with a socket to relay to a port inside
//
// Each command has a channel of its own:
//
//	node -> Spawn           with the command's standard streams
//	init -> Running         or Exited at once, when it cannot be started
//	node -> Signal, Resize
//	init -> Stopped, Exited
//
// The init ends the session when the control channel closes. The node trusts nothing that it says.
package guest

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"os"
	"sync"
	"syscall"

	"oz0/tiers/sock"
)

// Kind says what a Message is.
type Kind string

// The kinds of message.
const (
	Boot    Kind = "boot"
	Ready   Kind = "ready"
	Attach  Kind = "attach"
	Want    Kind = "want"
	Stream  Kind = "stream"
	Dial    Kind = "dial"
	Spawn   Kind = "spawn"
	Running Kind = "running"
	Signal  Kind = "signal"
	Resize  Kind = "resize"
	Stopped Kind = "stopped"
	Exited  Kind = "exited"
)

// Message is one frame. Which fields count depends on Kind.
type Message struct {
	Kind     Kind
	Ports    []uint16       `json:",omitempty"` // Boot
	PassOut  bool           `json:",omitempty"` // Boot: send the listeners, do not relay
	MendKeys bool           `json:",omitempty"` // Boot: the kernel's ptys lack some of Linux's line editing
	Limited  bool           `json:",omitempty"` // Boot: the session may run out of processes
	Port     uint16         `json:",omitempty"` // Want, Stream, Dial
	Command  *Command       `json:",omitempty"` // Spawn
	Size     *Size          `json:",omitempty"` // Resize; in Spawn it asks for a pty
	Modes    *Modes         `json:",omitempty"` // Spawn: the pty's, in place of the defaults
	Signal   syscall.Signal `json:",omitempty"` // Signal, Exited
	Code     int            `json:",omitempty"` // Exited
	Errno    syscall.Errno  `json:",omitempty"` // Exited: why the command did not start
	Offset   int64          `json:",omitempty"` // Exited: how far a file on standard input was read
}

// Command is what to run. Its text is bytes, because JSON strings hold only UTF-8.
type Command struct {
	Args [][]byte
	Env  [][]byte // added to the session's
	// Main marks the command whose end is the session's.
	Main  bool
	Umask int
	// Passed says which standard streams come with the message, after the pty's socket if there is
	// one. The others are the pty, or else /dev/null.
	Passed [3]bool
}

// Size is a terminal's size.
type Size struct{ Rows, Cols uint16 }

const (
	// MaxFiles is the most descriptors in one message, and so the most ports of a session.
	MaxFiles = 200
	maxFrame = 8 << 20 // room for the longest command line that Linux takes by default
)

// Channel carries frames of JSON with descriptors.
type Channel struct {
	*net.UnixConn
	sending sync.Mutex
}

// Send writes one message. The files stay open.
func (c *Channel) Send(m Message, files ...*os.File) error { return Send(c, m, files...) }

// Receive reads one message. The caller closes the files.
func (c *Channel) Receive() (Message, []*os.File, error) { return Receive[Message](c) }

// Send writes any value as one frame.
func Send[T any](c *Channel, value T, files ...*os.File) error {
	body, err := json.Marshal(value)
	if err != nil {
		return err
	}
	if len(body) > maxFrame {
		return syscall.E2BIG
	}
	c.sending.Lock()
	defer c.sending.Unlock()
	return sock.Write(c.UnixConn, append(binary.BigEndian.AppendUint32(nil, uint32(len(body))), body...), files...)
}

// Receive reads one frame into a value of any type.
func Receive[T any](c *Channel) (value T, files []*os.File, err error) {
	defer func() {
		if err != nil {
			CloseAll(files)
			files = nil
		}
	}()
	var header [4]byte
	n, fds, err := sock.Read(c.UnixConn, header[:], MaxFiles)
	if err != nil {
		return value, nil, err
	}
	for _, fd := range fds {
		files = append(files, os.NewFile(uintptr(fd), "passed"))
	}
	if _, err := io.ReadFull(c, header[n:]); err != nil {
		return value, files, err
	}
	size := binary.BigEndian.Uint32(header[:])
	if size > maxFrame {
		return value, files, fmt.Errorf("a frame of %d bytes is too long", size)
	}
	body := make([]byte, size)
	if _, err := io.ReadFull(c, body); err != nil {
		return value, files, err
	}
	return value, files, json.Unmarshal(body, &value)
}

// CloseAll closes files, which may hold nils.
func CloseAll(files []*os.File) {
	for _, f := range files {
		f.Close()
	}
}

// Bytes converts a command's text for the wire.
func Bytes(texts []string) [][]byte {
	out := make([][]byte, len(texts))
	for i, text := range texts {
		out[i] = []byte(text)
	}
	return out
}

func texts(raw [][]byte) []string {
	out := make([]string, len(raw))
	for i, b := range raw {
		out[i] = string(b)
	}
	return out
}
