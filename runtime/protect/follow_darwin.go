package protect

// linkFree claims nothing, as every path has to be respelt in any case.
func linkFree(string) bool { return false }
