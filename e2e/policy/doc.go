// Package policy tests pool policy through the real binary, on the proving ground.
package policy
