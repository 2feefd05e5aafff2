package serve

import (
	"context"
	"fmt"
	"log/slog"
	"net"
)

// listeners are nil for what is not served.
type listeners struct {
	provider, expander, http net.Listener
}

func (s *server) listen(ctx context.Context) (listeners, error) {
	var l listeners
	var err error
	if l.expander, err = s.ExpanderAddress.listen(ctx); err != nil {
		return l, fmt.Errorf("--expander-address: %w", err)
	}
	if !s.ExpanderOnly {
		if l.provider, err = s.ProviderAddress.listen(ctx); err != nil {
			l.close()
			return l, fmt.Errorf("--provider-address: %w", err)
		}
	}
	if s.HTTPAddress != "" {
		if l.http, err = new(net.ListenConfig).Listen(ctx, "tcp", s.HTTPAddress); err != nil {
			l.close()
			return l, fmt.Errorf("--http-address: %w", err)
		}
	}
	return l, nil
}

func (l listeners) close() {
	for _, listener := range []net.Listener{l.provider, l.expander, l.http} {
		if listener != nil {
			_ = listener.Close() // Its server may have closed it already.
		}
	}
}

// addresses returns the listeners' addresses for the log, with their actual ports.
func (s *server) addresses(l listeners) slog.Attr {
	attrs := []slog.Attr{slog.String("expander", s.ExpanderAddress.dialTarget(l.expander, s.TLSHosts))}
	if l.provider != nil {
		attrs = append(attrs, slog.String("provider", s.ProviderAddress.dialTarget(l.provider, s.TLSHosts)))
	}
	if l.http != nil {
		attrs = append(attrs, slog.String("http", l.http.Addr().String()))
	}
	return slog.GroupAttrs("", attrs...)
}
