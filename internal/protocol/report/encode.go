package report

import (
	"bufio"
	"encoding/json"
	"io"
)

// Encode writes the report as JSON. It holds one agent's part in memory at a time, where json.Marshal would hold all of them several times.
func (k Protokube) Encode(w io.Writer) error {
	agents := k.Agents
	k.Agents = nil
	rest, err := json.Marshal(k)
	if err != nil {
		return err
	}
	out := bufio.NewWriter(w) // It keeps its first error for Flush.
	_, _ = out.Write(rest[:len(rest)-1])
	if len(agents) > 0 {
		encoder := json.NewEncoder(out)
		err = encodeList(out, `,"agents":`, agents, func(a *Agent) error { return encoder.Encode(a) })
	}
	if _ = out.WriteByte('}'); err != nil {
		return err
	}
	return out.Flush()
}

// Encode is that of a Protokube.
func (c Cluster) Encode(w io.Writer) error {
	out := bufio.NewWriter(w)
	err := encodeList(out, `{"keepers":`, c.Protokubes, func(k *Protokube) error { return k.Encode(out) })
	if _ = out.WriteByte('}'); err != nil {
		return err
	}
	return out.Flush()
}

func encodeList[T any](out *bufio.Writer, before string, items []T, encode func(*T) error) error {
	_, _ = out.WriteString(before + "[")
	for i := range items {
		if i > 0 {
			_ = out.WriteByte(',')
		}
		if err := encode(&items[i]); err != nil {
			return err
		}
	}
	return out.WriteByte(']')
}
