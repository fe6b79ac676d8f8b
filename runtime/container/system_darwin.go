package container

// No tier on macOS runs containers, which Store.Runtime says.

func dispatchTiers() {}

func adoptOrphans() error { return nil }
