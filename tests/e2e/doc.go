// Package e2e holds the scenarios that run on real local machines.
// `make test` runs the first one; the others have the build tag e2e, and `make e2e` runs them all.
//
// Scenarios spend most of their time waiting, so they run side by side. Those that compare the host before and after,
// copy its mounts into a namespace or set the environment run alone.
package e2e
