package session_test

import (
	"context"
	"fmt"
	"log"
	"os"

	"oz0/runtime/session"
)

// Start a session, run a second command in it, and stop it.
func Example() {
	ctx := context.Background()
	dir, err := os.MkdirTemp("", "example")
	check(err)
	defer os.RemoveAll(dir)
	check(os.Mkdir(dir+"/work", 0o755))

	node, err := session.Open(session.Options{DataDir: dir + "/node"}) // finds oz0-node on PATH
	check(err)
	s, err := node.Start(ctx, session.Config{Workdir: dir + "/work", Command: []string{"sleep", "600"}})
	check(err)

	p, err := s.Exec(ctx, session.Command{Args: []string{"sh", "-c", "echo hello > note; cat note"}, Stdout: os.Stdout})
	check(err)
	result, err := p.Wait(ctx)
	check(err)
	fmt.Println("exec:", result.Code)

	check(s.Stop(ctx))
	result, err = s.Wait(ctx)
	check(err)
	fmt.Println("session:", result.Code, result.Reason)
	for event := range s.Events() {
		fmt.Println("event:", event.Kind)
	}
	// Output:
	// hello
	// exec: 0
	// session: 143 stopped
	// event: started
	// event: exec
	// event: ended
}

func check(err error) {
	if err != nil {
		log.Panic(err)
	}
}
