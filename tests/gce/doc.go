// Package gce tests GCE's code for keelson, protokube and nodeup against the stand-in for Google's APIs.
package gce
