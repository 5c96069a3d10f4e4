package fakegce

import (
	"fmt"
	"maps"
	"net/http"
	"net/netip"
	"path"
	"slices"
	"strings"
)

// AddZone makes a DNS zone, whose visibility is public or private.
func (c *Cloud) AddZone(project, name, domain, visibility string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.others["projects/"+project+"/managedZones/"+name] = object{"name": name, "id": c.newID(), "dnsName": domain, "visibility": visibility}
}

func (c *Cloud) serveDNS(r *request) (object, *Failure) {
	switch r.id {
	case "dns.managedZones.list":
		var zones []any
		for _, name := range slices.Sorted(maps.Keys(c.others)) {
			if path.Dir(name) == r.path {
				zones = append(zones, c.others[name])
			}
		}
		zones, answer := page(c, r, zones)
		answer["managedZones"] = zones
		return answer, nil
	case "dns.resourceRecordSets.get":
		if c.others[r.path] == nil {
			return nil, notFound(r.path)
		}
		return c.others[r.path], nil
	case "dns.changes.create":
		return c.changeRecords(path.Dir(r.path), r.body)
	}
	return c.unimplemented(r)
}

// changeRecords makes all of a change or none of it.
func (c *Cloud) changeRecords(zone string, change object) (object, *Failure) {
	if c.others[zone] == nil {
		return nil, notFound(zone)
	}
	next := maps.Clone(c.others)
	key := func(record object) string {
		return zone + "/rrsets/" + text(record, "name") + "/" + text(record, "type")
	}
	for _, record := range children(change, "deletions") {
		if have := next[key(record)]; have == nil || fmt.Sprint(have["ttl"], have["rrdatas"]) != fmt.Sprint(record["ttl"], record["rrdatas"]) {
			return nil, stale("record to delete")
		}
		delete(next, key(record))
	}
	for _, record := range children(change, "additions") {
		if next[key(record)] != nil {
			return nil, fail(http.StatusConflict, "alreadyExists", "The record %s already exists", key(record))
		}
		for _, data := range list(record, "rrdatas") {
			if _, err := netip.ParseAddr(fmt.Sprint(data)); err != nil && record["type"] == "A" || !strings.HasSuffix(text(record, "name"), text(next[zone], "dnsName")) {
				return nil, invalid("The record %v is not valid in its zone", record)
			}
		}
		next[key(record)] = record
	}
	c.others = next
	return object{"status": "pending"}, nil
}
