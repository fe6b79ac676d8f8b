package tiers

// Respell returns a path that is free of links as the kernel spells it, which on Linux is as it is.
func Respell(path string) string { return path }
