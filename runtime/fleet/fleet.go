// Package fleet places jobs on nodes through Temporal, which is the only server that it needs.
//
// A job is one workflow. Each set of needs has a task queue, which only the nodes whose labels
// meet those needs poll. What a job prints and its patch come back as signals in its history.
package fleet

import (
	"context"
	"fmt"
	"math"

	"github.com/hashicorp/go-hclog"
	"go.temporal.io/api/workflowservice/v1"
	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/contrib/envconfig"

	"oz0/runtime/agent"
)

// Fleet is a connection to the Temporal namespace that a fleet's nodes share.
type Fleet struct {
	client    client.Client
	namespace string
	log       hclog.Logger
}

// Dial connects with Temporal's standard settings: the TEMPORAL_* variables and temporal.toml.
func Dial(ctx context.Context, log hclog.Logger) (*Fleet, error) {
	options, err := envconfig.LoadDefaultClientOptions()
	if err != nil {
		return nil, fmt.Errorf("reading Temporal's settings: %w", err)
	}
	if options.Namespace == "" {
		options.Namespace = client.DefaultNamespace
	}
	options.Logger = quiet{log.Named("temporal")}
	c, err := client.DialContext(ctx, options)
	if err != nil {
		return nil, fmt.Errorf("connecting to Temporal: %w; check TEMPORAL_ADDRESS, and TEMPORAL_API_KEY or TEMPORAL_TLS_* if the server asks for them", err)
	}
	return &Fleet{c, options.Namespace, log}, nil
}

// Close ends the connection. Jobs go on without it.
func (f *Fleet) Close() { f.client.Close() }

// quiet hides what the SDK calls news or an error, which is routine here: a lost or a busy node.
type quiet struct{ hclog.Logger }

func (q quiet) Info(msg string, args ...any)  { q.Debug(msg, args...) }
func (q quiet) Error(msg string, args ...any) { q.Debug(msg, args...) }

// checkHistory refuses a job that the namespace would forget before its period ends.
func (f *Fleet) checkHistory(ctx context.Context, name string, keepFor agent.Period) error {
	if keepFor == "" {
		return nil
	}
	info, err := f.client.WorkflowService().DescribeNamespace(ctx, &workflowservice.DescribeNamespaceRequest{Namespace: f.namespace})
	if err != nil {
		return fmt.Errorf("reading the retention of Temporal namespace %s: %w", f.namespace, err)
	}
	if retention := info.GetConfig().GetWorkflowExecutionRetentionTtl().AsDuration(); retention < keepFor.Duration() {
		return fmt.Errorf("the jobs of %s are kept for %s, and Temporal namespace %s keeps histories for %gd: "+
			"run `temporal operator namespace update --namespace %[3]s --retention %.0[5]fd`, or leave out --fleet",
			name, keepFor, f.namespace, retention.Hours()/24, math.Ceil(keepFor.Duration().Hours()/24))
	}
	return nil
}
