//go:build !unix

package ingest

import "os"

// canHoldOpen is whether an open file can still be renamed and deleted.
const canHoldOpen = false

// inode is 0 where a file has no number that outlasts the process.
func inode(os.FileInfo) uint64 { return 0 }
