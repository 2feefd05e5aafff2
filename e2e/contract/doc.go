// Package contract tests the implementations of cloud.Cloud, through their
// real SDKs. One suite tests what callers rely on of every cloud; the aws and
// gce files run it and add what is particular to each.
package contract
