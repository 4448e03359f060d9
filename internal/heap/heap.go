// Package heap paces the garbage collector for programs that make much
// short-lived garbage around a heap of any size.
package heap

import (
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
)

const headroom = 64 << 20

// Pace lets the heap grow by 64 MiB between collections, or by a fifth if that is
// more. Go's default of doubling collects a small heap all the time, and wastes
// memory on a large one. Setting GOGC turns this off.
func Pace() {
	if os.Getenv("GOGC") == "" {
		adjust(0)
	}
}

// adjust runs again after every collection.
func adjust(int) {
	samples := []metrics.Sample{{Name: "/gc/heap/live:bytes"}, {Name: "/gc/scan/stack:bytes"}}
	metrics.Read(samples)
	live := max(samples[0].Value.Uint64()+samples[1].Value.Uint64(), 4<<20)
	debug.SetGCPercent(int(max(100*headroom/live, 20)))
	runtime.AddCleanup(new([64]byte), adjust, 0)
}
