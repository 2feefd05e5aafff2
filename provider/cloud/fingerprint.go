package cloud

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
)

// Fingerprint is a short digest of parts, for revisions and launch
// configurations. It is stored, so it must not change between releases.
func Fingerprint(parts ...string) string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%q", parts))
	return hex.EncodeToString(sum[:8])
}
