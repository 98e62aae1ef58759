package k3shost

import (
	"bytes"
	"net"
	"sync"
	"time"
)

// latency is what sim.Slow adds to each round trip.
const latency = 50 * time.Millisecond

// delayedConn delivers each write late, without holding up the next, as a long wire does.
type delayedConn struct {
	net.Conn
	wire   chan packet
	closed chan struct{}
	close  func()
}

type packet struct {
	data []byte
	due  time.Time
}

func delay(conn net.Conn) net.Conn {
	c := &delayedConn{Conn: conn, wire: make(chan packet, 256), closed: make(chan struct{})}
	c.close = sync.OnceFunc(func() { close(c.closed) })
	go func() {
		for {
			select {
			case p := <-c.wire:
				time.Sleep(time.Until(p.due))
				_, _ = conn.Write(p.data)
			case <-c.closed:
				return
			}
		}
	}()
	return c
}

func (c *delayedConn) Write(data []byte) (int, error) {
	select {
	case c.wire <- packet{bytes.Clone(data), time.Now().Add(latency)}:
		return len(data), nil
	case <-c.closed:
		return 0, net.ErrClosed
	}
}

func (c *delayedConn) Close() error {
	c.close()
	return c.Conn.Close()
}
