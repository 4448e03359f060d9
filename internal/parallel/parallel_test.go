package parallel

import (
	"context"
	"errors"
	"slices"
	"testing"
)

func TestPipeConsumesAllThatWasSent(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	failure := errors.New("no more")
	var got []int
	err := Pipe(ctx, func(_ context.Context, send func(int) error) error {
		return errors.Join(send(1), send(2), send(3), failure)
	}, func(n int) error {
		got = append(got, n)
		return nil
	})
	if !errors.Is(err, failure) || !slices.Equal(got, []int{1, 2, 3}) {
		t.Errorf("got %v, %v", got, err)
	}
}

func TestPipeStopsItsProducerAndWaitsForIt(t *testing.T) {
	failure, ended := errors.New("enough"), false
	err := Pipe(t.Context(), func(ctx context.Context, send func(int) error) (err error) {
		for err == nil {
			err = send(0)
		}
		<-ctx.Done()
		ended = true
		return err
	}, func(int) error { return failure })
	if !errors.Is(err, failure) || !ended {
		t.Errorf("got %v, and the producer ended: %v", err, ended)
	}
}
