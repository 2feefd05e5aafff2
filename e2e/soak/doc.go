// Package soak runs a changing workload in the test environment while it injects faults, and
// checks every write to the cloud against what nodeweir was asked to do.
package soak
