// Package parallel spreads work over all cores.
package parallel

import (
	"cmp"
	"context"
	"runtime"
	"sync"
	"sync/atomic"
)

// For calls work(0) to work(n-1), in any order, and waits for all of them.
func For(n int, work func(i int)) {
	var next atomic.Int64
	run := func() {
		for i := int(next.Add(1)) - 1; i < n; i = int(next.Add(1)) - 1 {
			work(i)
		}
	}
	var helpers sync.WaitGroup
	for range min(n, runtime.GOMAXPROCS(0)) - 1 {
		helpers.Go(run)
	}
	run()
	helpers.Wait()
}

// Map returns work's result for each input, in order, or the error of the
// earliest input that has one.
func Map[In, Out any](inputs []In, work func(In) (Out, error)) ([]Out, error) {
	outputs, errs := make([]Out, len(inputs)), make([]error, len(inputs))
	For(len(inputs), func(i int) { outputs[i], errs[i] = work(inputs[i]) })
	if err := cmp.Or(errs...); err != nil {
		return nil, err
	}
	return outputs, nil
}

// Pipe passes values from produce to consume, in order, while both run.
// Whatever was sent is consumed, even if produce then fails or the context
// ends. If consume fails, send and produce's context tell it to stop, and
// consume's error is the one returned.
func Pipe[T any](ctx context.Context, produce func(ctx context.Context, send func(T) error) error, consume func(T) error) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	values, stopped, produced := make(chan T, 1), make(chan struct{}), make(chan error, 1)
	go func() {
		defer close(values)
		produced <- produce(ctx, func(v T) error {
			select {
			case values <- v:
				return nil
			case <-stopped:
				return context.Canceled
			}
		})
	}()
	for v := range values {
		if err := consume(v); err != nil {
			cancel()
			close(stopped)
			<-produced //nolint:errcheck // it was stopped by the error that is returned
			return err
		}
	}
	return <-produced
}
