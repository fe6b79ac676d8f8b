package guest

import (
	"io"

	"golang.org/x/sys/unix"
)

const getTermios, setTermios = unix.TIOCGETA, unix.TIOCSETA

func (t *terminal) mendedKeys() io.Writer { return t.master }
