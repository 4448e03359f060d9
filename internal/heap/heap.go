// Package heap paces the garbage collector for programs that make much
// short-lived garbage around a heap of any size.
package heap

import (
	"math"
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
)

const headroom = 64 << 20

// NoTarget is for Pace.
const NoTarget = math.MaxInt64

// Pace lets the heap grow by 64 MiB between collections, or by half if that is
// more. Go's default of doubling collects a small heap all the time, and wastes
// memory on a large one.
//
// Near target bytes in all, it collects harder. A heap that really needs more
// moves the target, so the program never thrashes. Setting GOGC or GOMEMLIMIT
// turns all of this off.
func Pace(target int64) {
	if os.Getenv("GOGC") == "" && os.Getenv("GOMEMLIMIT") == "" {
		adjust(target)
	}
}

// adjust runs again after every collection.
func adjust(target int64) {
	samples := []metrics.Sample{{Name: "/gc/heap/live:bytes"}, {Name: "/memory/classes/heap/stacks:bytes"}}
	metrics.Read(samples)
	live, stacks := int64(max(samples[0].Value.Uint64(), 4<<20)), int64(samples[1].Value.Uint64())
	debug.SetGCPercent(int(max(100*headroom/live, 50)))
	debug.SetMemoryLimit(max(target, live+live/8+stacks+headroom/2))
	runtime.AddCleanup(new([64]byte), adjust, target)
}
