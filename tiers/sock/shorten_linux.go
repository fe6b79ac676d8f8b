package sock

import (
	"os"
	"strconv"
)

// shorten goes through the open directory, as an address holds only 107 bytes.
func shorten(dir *os.File, name string, use func(path string) error) error {
	return use("/proc/self/fd/" + strconv.Itoa(int(dir.Fd())) + "/" + name)
}
