package apply

import (
	"context"
	"errors"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/keelson/keelson/channels/internal/fields"
	"github.com/keelson/keelson/channels/internal/kube"
)

// immutableError is a change that the server accepts only in a new object.
type immutableError struct{ error }

func isImmutable(err error) bool { return errors.As(err, new(immutableError)) }

// dryRun finds out what applying an object would do.
func (j *job) dryRun(ctx context.Context, it *item) error {
	if !it.served {
		kind := it.object.GroupVersionKind()
		return waitingError{fmt.Errorf("%s: the server has no kind %s in %s", it.ref, kind.Kind, kind.GroupVersion())}
	}
	result, err := j.try(ctx, it)
	switch {
	case apierrors.IsInvalid(err) && it.current != nil:
		if result, err = j.overcome(ctx, it, err); err != nil {
			return err
		}
	case err != nil:
		return it.explain(err)
	case it.current == nil:
		it.action = Create
	case fields.Fingerprint(result) != fields.Fingerprint(it.current):
		it.action = Update
	}
	it.checked, it.deferred = true, nil
	if j.Preview && it.action != "" {
		it.diff = diff(it.ref, it.current, result)
	}
	return nil
}

// try sends a dry run. An object without our label is rarely there, so it is read only once the answer hints that it is.
func (j *job) try(ctx context.Context, it *item) (*unstructured.Unstructured, error) {
	if !it.labelled {
		result, err := j.send(ctx, it, metav1.DryRunAll)
		if err == nil && result.GetResourceVersion() == "" || err != nil && !apierrors.IsInvalid(err) {
			return result, err
		}
	}
	if err := j.read(ctx, it); err != nil {
		return nil, err
	}
	return j.send(ctx, it, metav1.DryRunAll)
}

// overcome tells apart the three causes of a refused update, by asking the server rather than by its wording:
// the object clashes with fields that others left, it changes an immutable field, or it is invalid in itself.
func (j *job) overcome(ctx context.Context, it *item, refusal error) (*unstructured.Unstructured, error) {
	dry := []string{metav1.DryRunAll}
	replacement := j.body(it)
	replacement.SetResourceVersion(it.current.GetResourceVersion())
	result, err := j.api(it).Update(ctx, replacement, metav1.UpdateOptions{DryRun: dry})
	if patch, _ := fields.TakeOver(it.current, true); err == nil && patch != nil {
		it.action, it.edited = Update, true
		return result, nil
	} else if err != nil && !apierrors.IsInvalid(err) {
		return nil, it.explain(refusal)
	}
	// The server validates a new object before it finds that the name is taken.
	if _, err := j.api(it).Create(ctx, j.body(it), metav1.CreateOptions{DryRun: dry}); !apierrors.IsAlreadyExists(err) {
		return nil, it.explain(refusal)
	}
	switch {
	case !j.Recreate && !j.addon.Recreate:
		return nil, immutableError{fmt.Errorf("%s: %w; to delete and create it, set recreate: true on the addon or pass --recreate", it.ref, refusal)}
	case holdsData(it.ref) && !j.removesData():
		return nil, immutableError{fmt.Errorf("%s: %w; recreating it deletes its data, so %s", it.ref, refusal, dataOptIn)}
	}
	it.action = Recreate
	return j.body(it), nil
}

// preview reports what the dry run found. An object that could not be tried counts as new
// if the set itself brings its namespace or kind.
func (j *job) preview(it *item) error {
	if !it.checked {
		_, defined := j.index.defined[it.ref.GroupKind()]
		if it.deferred != nil && !defined && (!it.served || !j.index.wants(namespaceRef(it.ref.Namespace))) && it.ref.GroupKind() != kube.Pod {
			return it.deferred
		}
		if it.action = Create; it.current != nil {
			it.action = Update
		}
		it.diff = diff(it.ref, it.current, j.body(it))
	}
	if it.action != "" {
		j.note(Change{Action: it.action, Object: it.ref.String(), Diff: it.diff})
	}
	return nil
}
