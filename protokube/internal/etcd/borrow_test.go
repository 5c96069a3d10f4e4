package etcd

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"testing"
	"time"

	"github.com/keelson/keelson/internal/cloud"
	"github.com/keelson/keelson/internal/stored/nodeconfig"
	"github.com/keelson/keelson/internal/wait"
)

// greetAt answers each connection with its own address, and keeps it open.
func greetAt(t *testing.T, address string) net.Listener {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			_, _ = fmt.Fprintln(conn, listener.Addr().(*net.TCPAddr).IP)
			go func() { _, _ = io.Copy(io.Discard, conn); _ = conn.Close() }()
		}
	}()
	return listener
}

func TestALoanFollowsTheMember(t *testing.T) {
	old := greetAt(t, "127.0.9.1:0")
	port, hurry := old.Addr().(*net.TCPAddr).Port, wait.NewTrigger()
	var l loan
	l.follow(t.Context(), "127.0.9.1")
	if err := l.open(t.Context(), port, hurry); err != nil {
		t.Fatal(err)
	}
	defer l.close()
	connect := func() *bufio.Reader {
		conn, err := net.Dial("tcp", fmt.Sprint("127.0.0.1:", port))
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = conn.Close() })
		_ = conn.SetDeadline(time.Now().Add(holdTimeout))
		return bufio.NewReader(conn)
	}
	first := connect()
	if line, err := first.ReadString('\n'); line != "127.0.9.1\n" {
		t.Fatalf("the old holder: %q, %v", line, err)
	}

	_ = old.Close()
	held := connect()
	<-hurry
	l.close()
	l.follow(t.Context(), "127.0.9.2")
	if _, err := first.ReadByte(); !errors.Is(err, io.EOF) {
		t.Errorf("the connection to the old holder: %v", err)
	}
	greetAt(t, fmt.Sprint("127.0.0.1:", port)) // The port is free for etcd.
	greetAt(t, fmt.Sprint("127.0.9.2:", port))
	if line, err := held.ReadString('\n'); line != "127.0.9.2\n" {
		t.Errorf("the connection that waited: %q, %v", line, err)
	}
}

func TestOnlyAnAPIServerOfTheSameMinorBorrows(t *testing.T) {
	for _, c := range []struct {
		theirs       string
		shared, want bool
	}{{"v1.34.0", false, true}, {"v1.33.4", false, false}, {"", false, false}, {"v1.34.0", true, false}} {
		p := &pass{member: &member{manager: &Manager{opts: Options{Disks: struct{ cloud.Disks }{}}}}, now: observed{shared: c.shared}, in: Inputs{
			Config: &nodeconfig.Config{KubernetesVersion: "1.34.3"}, APIVersion: func(context.Context, string) (string, error) { return c.theirs, nil },
		}}
		if got := p.mayBorrow(t.Context(), "192.0.2.1"); got != c.want {
			t.Errorf("%+v: %t", c, got)
		}
	}
}
