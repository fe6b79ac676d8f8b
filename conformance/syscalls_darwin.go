package conformance

func syscallCases() []Case { return nil }

func syscallProbes() map[string]probe { return nil }
