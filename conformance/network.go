package conformance

func networkCases() []Case { return nil }

func networkProbes() map[string]probe { return nil }
