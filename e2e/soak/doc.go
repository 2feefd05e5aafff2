// Package soak runs a changing workload on the proving ground while it injects
// faults, and audits every change to the cloud against what nodeweir was asked for.
package soak
