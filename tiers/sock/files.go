package sock

import (
	"errors"
	"net"
	"os"
	"syscall"
)

// Write sends data with descriptors. The files stay open.
func Write(conn *net.UnixConn, data []byte, files ...*os.File) error {
	var rights []byte
	if len(files) > 0 {
		fds := make([]int, len(files))
		for i, f := range files {
			fds[i] = int(f.Fd())
		}
		rights = syscall.UnixRights(fds...)
	}
	n, _, err := conn.WriteMsgUnix(data, rights, nil)
	if err == nil && n < len(data) {
		_, err = conn.Write(data[n:])
	}
	return err
}

// Read receives into data, with at most so many descriptors.
func Read(conn *net.UnixConn, data []byte, most int) (n int, fds []int, err error) {
	rights := make([]byte, syscall.CmsgSpace(4*most))
	n, size, _, _, err := conn.ReadMsgUnix(data, rights)
	if err != nil {
		return 0, nil, err
	}
	messages, _ := syscall.ParseSocketControlMessage(rights[:size])
	for _, m := range messages {
		more, _ := syscall.ParseUnixRights(&m)
		fds = append(fds, more...)
	}
	return n, fds, nil
}

// SendFile passes a descriptor as runc does on a console socket: with its name as the message.
func SendFile(conn *net.UnixConn, f *os.File) error { return Write(conn, []byte(f.Name()), f) }

// ReceiveFile is the other end of SendFile.
func ReceiveFile(conn *net.UnixConn) (*os.File, error) {
	name := make([]byte, 4096)
	n, fds, err := Read(conn, name, 1)
	if len(fds) == 0 {
		return nil, errors.Join(errors.New("no descriptor came"), err)
	}
	return os.NewFile(uintptr(fds[0]), string(name[:n])), nil
}
