package job

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strings"

	"oz0/tiers/disk"
)

// formatVersion is in every file of a job's directory that this package writes.
const formatVersion = 1

// Format opens every stored file.
type Format struct {
	Version int `json:"version"`
}

func (f Format) format() int { return f.Version }

type stored interface{ format() int }

func writeFile(path string, content stored, durable bool) error {
	data, err := json.Marshal(content)
	if err != nil {
		return err
	}
	return disk.Replace(path, append(data, '\n'), 0o600, durable)
}

func readFile[T stored](path string) (*T, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	var content T
	err = json.Unmarshal(data, &content)
	if content.format() > formatVersion {
		return nil, fmt.Errorf("%s has format %d, and this oz0 reads %d: upgrade it", path, content.format(), formatVersion)
	}
	if err == nil && content.format() != formatVersion {
		err = errors.New("no format version")
	}
	if err != nil {
		return nil, fmt.Errorf("%s is damaged (%w): restore it, or remove the job's directory", path, err)
	}
	return &content, nil
}

// Digest is how a record names content that it does not hold.
func Digest(content []byte) string {
	sum := sha256.Sum256(content)
	return "sha256:" + hex.EncodeToString(sum[:])
}

// clip bounds a string that comes from a user or a session.
func clip(s string, limit int) string {
	if len(s) <= limit {
		return s
	}
	return strings.ToValidUTF8(s[:limit], "") + "…"
}
