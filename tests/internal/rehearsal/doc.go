// Package rehearsal stands in for the physical side of a cloud: subnets, firewalls, balancers, disks,
// names and machines that really boot. A cloud's scenario adds that cloud's API and metadata service,
// and then drives the built programs as a user would.
//
// The test itself runs in a network namespace with no route out, and so does all that it starts.
// With KEELSON_KEEP=1 a test that has failed waits, with its machines running, and logs how to reach them.
package rehearsal
