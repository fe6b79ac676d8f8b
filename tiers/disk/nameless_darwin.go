package disk

import "os"

// Nameless returns an empty file that has no path.
func Nameless() (*os.File, error) {
	f, err := os.CreateTemp("", "oz0-")
	if err != nil {
		return nil, err
	}
	return f, os.Remove(f.Name())
}
