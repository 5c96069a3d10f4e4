//go:build e2e && linux

// Package kopstool runs the real kOps, built from its Go module, so that tests adopt clusters that Keelson did not describe.
package kopstool

import (
	"github.com/keelson/keelson/internal/release/build"
)

// Programs are kOps' CLI and its nodeup, from the newest commit whose module builds with this project's Go.
var Programs = build.Go{
	Title:    "kOps",
	Modules:  []string{"k8s.io/kops@v1.35.0-beta.1.0.20260331142617-440ba636295e"},
	Programs: map[string]string{"kops": "k8s.io/kops/cmd/kops", "nodeup": "k8s.io/kops/cmd/nodeup"},
}
