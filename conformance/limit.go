package conformance

func limitCases() []Case { return nil }

func limitProbes() map[string]probe { return nil }
