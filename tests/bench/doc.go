// Package bench measures the built programs. `make bench` runs it.
package bench
