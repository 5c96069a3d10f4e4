// Package soak runs a seeded random mix of faults against one local cluster, for a set time. Run it with `make soak`.
package soak
