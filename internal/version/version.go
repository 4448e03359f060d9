// Package version says which build a program is.
package version

import "runtime/debug"

// release is set by the linker in release archives.
var release string

// String returns the release, or the module version that Go recorded.
func String() string {
	if info, ok := debug.ReadBuildInfo(); ok && release == "" {
		return info.Main.Version
	}
	return release
}
