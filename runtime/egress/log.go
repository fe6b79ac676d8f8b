package egress

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
)

// LogName is the file of refusals in a job's directory.
const LogName = "egress.jsonl"

const logVersion = 1

type logLine struct {
	Version int `json:"version"`
	Refusal
}

// AppendLog adds r to the log in a job's directory. Each line is one write, so sessions can share the file.
func AppendLog(dir string, r Refusal) error {
	line, err := json.Marshal(logLine{logVersion, r})
	if err != nil {
		return err
	}
	f, err := os.OpenFile(filepath.Join(dir, LogName), os.O_RDWR|os.O_APPEND|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	if endsMidLine(f) {
		line = append([]byte("\n"), line...)
	}
	_, err = f.Write(append(line, '\n'))
	return errors.Join(err, f.Close())
}

func endsMidLine(f *os.File) bool {
	info, err := f.Stat()
	if err != nil || info.Size() == 0 {
		return false
	}
	last := make([]byte, 1)
	_, err = f.ReadAt(last, info.Size()-1)
	return err == nil && last[0] != '\n'
}

// ReadLog returns the distinct refusals of the job in dir, with their counts. A job with no log has none.
func ReadLog(dir string) ([]Refusal, error) {
	path := filepath.Join(dir, LogName)
	f, err := os.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	defer f.Close()
	var set refusalSet
	lines, number := bufio.NewScanner(f), 1
	for ; lines.Scan(); number++ {
		raw := bytes.TrimSpace(bytes.TrimPrefix(lines.Bytes(), []byte("\ufeff")))
		var line logLine
		err := json.Unmarshal(raw, &line)
		switch {
		case len(raw) == 0:
		case err != nil && raw[0] == '{' && !bytes.HasSuffix(raw, []byte("}")): // cut short by a crash or a full disk
		case err != nil:
			return nil, fmt.Errorf("%s:%d: %w; remove that line", path, number, err)
		case line.Version != logVersion:
			return nil, fmt.Errorf("%s:%d: format version %d, and this program reads %d; use the release that wrote it", path, number, line.Version, logVersion)
		default:
			set.add(line.Refusal)
		}
	}
	if err := lines.Err(); err != nil {
		return nil, fmt.Errorf("%s:%d: %w; remove that line", path, number, err)
	}
	return set.all, nil
}
