// Package policy tests pool policy through the real binary, in a test environment.
package policy
