package seatbelt

// Dispatch has nothing to take over on Linux.
func Dispatch() {}
