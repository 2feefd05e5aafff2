package pool

// PlaceholderFor returns an ID under which a Node's instance may be listed as if it
// had not joined. Snapshot.ForInstance knows its pool, and deleting it does nothing.
func PlaceholderFor(poolID, nodeName string) string {
	return placeholderScheme + poolID + "/starting-" + nodeName
}
