package gvisor

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"oz0/tiers"
	"oz0/tiers/sock"
)

// maxSnapshot bounds a protected file that is mounted again.
const maxSnapshot = 16 << 20

// sandbox is a running runsc whose state is in root.
type sandbox struct {
	*tiers.Child
	root, id string
}

// Reprotect implements tiers.Reprotector. The only thing that a running sentry will mount is an EROFS
// image, so it gets one whose root is a copy of the file. The request is the one that
// `runsc debug --mount` makes; starting that would leave the file open for milliseconds more.
func (s *sandbox) Reprotect(path string) error {
	image, err := snapshot(path, s.root)
	if err != nil {
		return err
	}
	defer image.Close()
	conn, err := sock.Dial(s.root, "runsc-"+s.id+".sock")
	if err != nil {
		return fmt.Errorf("reaching the sentry: %s", err.Error()) // not wrapped: "does not exist" would be taken for the file
	}
	defer conn.Close()
	type mount struct{ ContainerID, Source, Destination, FsType string }
	call, err := json.Marshal(struct {
		Method string `json:"method"`
		Arg    mount  `json:"arg"`
	}{"containerManager.Mount", mount{s.id, "oz0", path, "erofs"}})
	if err != nil {
		return err
	}
	_ = conn.SetDeadline(time.Now().Add(5 * time.Second))
	if err := sock.Write(conn, call, image); err != nil {
		return err
	}
	var reply struct {
		Success bool   `json:"success"`
		Err     string `json:"err"`
	}
	if err := json.NewDecoder(io.LimitReader(conn, 1<<16)).Decode(&reply); err != nil || reply.Success {
		return err
	}
	return errors.New(reply.Err)
}

// snapshot writes the image to a nameless file in dir: a superblock and one inode in the first
// block, and the content from the second.
func snapshot(path, dir string) (*os.File, error) {
	f, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NOFOLLOW|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil || !info.Mode().IsRegular() || info.Size() > maxSnapshot {
		return nil, errors.Join(errors.New("it is not a regular file of at most 16 MiB"), err)
	}
	content, err := io.ReadAll(io.LimitReader(f, maxSnapshot))
	if err != nil {
		return nil, err
	}
	const blockBits, superAt, inodeAt, slot = 16, 1024, 2048, 32 // a block is no smaller than any page
	blocks := 2 + len(content)>>blockBits
	data := make([]byte, blocks<<blockBits)
	copy(data[1<<blockBits:], content)
	super, inode, le := data[superAt:], data[inodeAt:], binary.LittleEndian
	le.PutUint32(super[0:], 0xe0f5e1e2) // magic
	super[12] = blockBits
	le.PutUint16(super[14:], inodeAt/slot) // the root
	le.PutUint64(super[16:], 1)            // inodes
	le.PutUint32(super[36:], uint32(blocks))
	le.PutUint16(inode[0:], 1) // the extended form, with plain data
	le.PutUint16(inode[4:], syscall.S_IFREG|uint16(info.Mode().Perm()))
	le.PutUint64(inode[8:], uint64(len(content)))
	le.PutUint32(inode[16:], 1) // its first block
	le.PutUint32(inode[24:], uint32(os.Getuid()))
	le.PutUint32(inode[28:], uint32(os.Getgid()))
	le.PutUint64(inode[32:], uint64(info.ModTime().Unix()))
	le.PutUint32(inode[44:], 1) // links

	name := filepath.Join(dir, "snapshot")
	defer os.Remove(name)
	if err := os.WriteFile(name, data, 0o600); err != nil {
		return nil, err
	}
	return os.Open(name)
}
