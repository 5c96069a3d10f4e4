package infra

import (
	"context"

	"github.com/keelson/keelson/internal/cloud/aws/names"
	"github.com/keelson/keelson/internal/cloud/naming"
)

// notePrefix starts the tags, on the anchor, that remember where Keelson put what no tag filter finds:
// DNS records and public documents. A note is written before the thing and taken off after it, so the
// thing is removed even once the spec no longer says where it is.
const notePrefix = "keelson.dev/note/"

func noteTag(kind, note string) string { return notePrefix + kind + "/" + naming.Digest(note) }

// noteKind is a kind whose keys and items are its notes.
func (c *cluster) noteKind(name string, remove func(ctx context.Context, note string) error) *kind[string] {
	return &kind[string]{
		name: name, uses: "security-group load-balancer",
		load: func(ctx context.Context) (listed []found[string], err error) {
			holder, err := find(ctx, c, c.securityGroupKind(), anchor)
			for key, note := range val(holder).tags {
				if key == noteTag(name, note) {
					listed = append(listed, found[string]{
						item: note, id: note, tags: tags{names.TagUID: c.ref.UID, tagKey: note, anchor: holder.id}, proof: "noted in a tag of " + holder.id,
					})
				}
			}
			return listed, err
		},
		remove: func(ctx context.Context, f found[string]) error {
			if err := remove(ctx, f.item); err != nil {
				return err
			}
			return gone(0, c.retagEC2(ctx, f.tags[anchor], nil, []string{noteTag(name, f.item)}))
		},
	}
}

// addNoted declares something that compare makes, once it is noted.
func (b *builder) addNoted(k *kind[string], note string, w want[string]) *ref {
	t := tags{noteTag(k.name, note): note}
	b.refuse(t.check(string(k.idOf(note))))
	w.key, w.needs = note, append(w.needs, b.inner)
	w.create = func(ctx context.Context, _ tags) (string, error) {
		return note, b.retagEC2(ctx, b.inner.String(), t, nil)
	}
	return add(b, k, w)
}
