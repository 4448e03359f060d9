//go:build unix

package ingest

import (
	"os"
	"syscall"
)

// canHoldOpen is whether an open file can still be renamed and deleted.
const canHoldOpen = true

func inode(info os.FileInfo) uint64 {
	if stat, ok := info.Sys().(*syscall.Stat_t); ok {
		return stat.Ino
	}
	return 0
}
