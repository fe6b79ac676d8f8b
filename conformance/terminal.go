package conformance

func terminalCases() []Case { return nil }

func terminalProbes() map[string]probe { return nil }
