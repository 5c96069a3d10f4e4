// Package e2e holds the scenarios that run on real local machines.
// `make test` runs the first one; the others have the build tag e2e, and `make e2e` runs them all.
package e2e
