package pki

import (
	"slices"
	"time"
)

// Stage is how far a rotation has come.
type Stage string

// The stages, in order.
const (
	Trusting    Stage = "Trusting"    // both keys are trusted, and the old one issues
	Issuing     Stage = "Issuing"     // both are trusted, and the new one issues
	Distrusting Stage = "Distrusting" // only the new one is left
)

// Rotation is stored with the keys, so that each stage begins with one write.
type Rotation struct {
	Stage Stage `json:"stage"`
	// Loaded is when every machine was first seen to have loaded this stage.
	// Pods and tokens from before then may know only the stage before.
	Loaded time.Time `json:"loaded,omitzero"`
}

// Advance begins a rotation or its next stage, or ends it. The caller has seen the present stage take hold.
func (k *Keys) Advance(now time.Time) error {
	if k.Rotation != nil && k.Rotation.Stage == Distrusting {
		k.Rotation = nil
		return nil
	}
	k.Serial++
	switch {
	case k.Rotation == nil:
		k.Rotation = &Rotation{Stage: Trusting}
		return k.addPairs(now)
	case k.Rotation.Stage == Trusting:
		k.Rotation = &Rotation{Stage: Issuing}
		for _, pairs := range k.Sets {
			slices.Reverse(pairs)
		}
	default:
		k.Rotation = &Rotation{Stage: Distrusting}
		for keyset, pairs := range k.Sets {
			k.Sets[keyset] = pairs[:1]
		}
	}
	return nil
}
