package protect

import "errors"

// Guard is not needed on macOS, where a rule holds for a name whether or not it exists.
type Guard struct{ Entries []Entry }

// Hold is for tiers that protect by mounting.
func (*Plan) Hold(string) (*Guard, error) { return nil, errors.ErrUnsupported }

// Watch is for tiers that protect by mounting.
func (*Guard) Watch(func(string) error, func(string), func(*LostError)) error {
	return errors.ErrUnsupported
}

// Check is for tiers that protect by mounting.
func (*Guard) Check() error { return errors.ErrUnsupported }

// Thwarted is for tiers that protect by mounting.
func (*Guard) Thwarted() string { return "" }

// Release is for tiers that protect by mounting.
func (*Guard) Release() error { return errors.ErrUnsupported }

// Recover has nothing to do, as no stand-ins are made.
func Recover(string) error { return nil }

// RunHook is for tiers that protect by mounting.
func RunHook([]string) error { return errors.ErrUnsupported }
