package api

import (
	"net/http"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/capsulelog/capsulelog/log"
	"github.com/capsulelog/capsulelog/register"
)

// metrics are public, so no label may come from a request or a statement.
type metrics struct {
	handler   http.Handler
	durations *prometheus.HistogramVec
	errors    *prometheus.CounterVec
	refusals  *prometheus.CounterVec
	damage    prometheus.Counter

	added, repeated, refused, deferred prometheus.Counter
}

func newMetrics(l *log.Log) *metrics {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	factory := promauto.With(prometheus.WrapRegistererWithPrefix("capsulelog_", registry))
	gauge := func(name, help string, value func() float64) {
		factory.NewGaugeFunc(prometheus.GaugeOpts{Name: name, Help: help}, value)
	}
	gauge("tree_size", "Entries in the log.", func() float64 { return float64(l.Snapshot().Size) })
	gauge("head_timestamp_seconds", "Time of the latest head.", func() float64 { return float64(l.Snapshot().Time.Unix()) })
	gauge("ready", "1 if /readyz passes.", func() float64 {
		if l.Ready() != nil {
			return 0
		}
		return 1
	})
	if l.Witnesses() != nil {
		gauge("witnessed_size", "Entries in the newest cosigned checkpoint.", func() float64 { return float64(l.Witnesses().Size) })
		gauge("witnesses_failing", "Witnesses whose last request failed.", func() float64 { return float64(len(l.Witnesses().Failing)) })
		gauge("witnesses_disputing", "Witnesses that claim to have cosigned a history that the database lacks.", func() float64 { return float64(len(l.Witnesses().Disputing)) })
	}
	statements := factory.NewCounterVec(prometheus.CounterOpts{Name: "statements_total", Help: "Statements submitted, by result."}, []string{"result"})
	return &metrics{
		handler: promhttp.HandlerFor(registry, promhttp.HandlerOpts{}),
		durations: factory.NewHistogramVec(prometheus.HistogramOpts{
			Name: "http_request_duration_seconds", Help: "Time to answer, by route.", Buckets: prometheus.ExponentialBuckets(0.00025, 4, 9),
		}, []string{"route"}),
		errors: factory.NewCounterVec(prometheus.CounterOpts{Name: "http_errors_total", Help: "Error answers, by route and status."}, []string{"route", "status"}),
		// A code is a constant of the check that failed, so there are only so many.
		refusals: factory.NewCounterVec(prometheus.CounterOpts{Name: "refusals_total", Help: "Statements refused, by code."}, []string{"code"}),
		damage:   factory.NewCounter(prometheus.CounterOpts{Name: "damaged_reads_total", Help: "Reads that met damaged stored data."}),
		added:    statements.WithLabelValues("added"), repeated: statements.WithLabelValues("repeated"),
		refused: statements.WithLabelValues("refused"), deferred: statements.WithLabelValues("try_again"),
	}
}

func (m *metrics) count(results []register.Result) {
	for _, result := range results {
		m.countRefusal(result.Err)
		switch {
		case result.Err == nil && result.Repeat:
			m.repeated.Inc()
		case result.Err == nil:
			m.added.Inc()
		case register.IsRefusal(result.Err):
			m.refused.Inc()
		default:
			m.deferred.Inc()
		}
	}
}

func (m *metrics) countRefusal(err error) {
	if code := refusalCode(err); code != "" {
		m.refusals.WithLabelValues(code).Inc()
	}
}

func (s *Server) getMetrics(w http.ResponseWriter, r *http.Request) error {
	s.metrics.handler.ServeHTTP(w, r)
	return nil
}
