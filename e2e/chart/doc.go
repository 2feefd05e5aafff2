// Package chart tests what deploy/ ships, rendered by Helm: the one on PATH, or
// the one that HELM names.
package chart
