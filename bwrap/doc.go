// Package bwrap is tier 1 on Linux: it lowers an OCI spec to a bubblewrap command line and runs it.
package bwrap
