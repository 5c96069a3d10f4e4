package infra

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/api/compute/v1"

	"github.com/keelson/keelson/internal/cloud"
	"github.com/keelson/keelson/internal/cloud/gce/api"
)

// consoleBytes is how much of the end of a console is fetched.
const consoleBytes = 256 << 10

func desired(managers []*api.Manager) (count int) {
	for _, m := range managers {
		count += int(m.TargetSize)
	}
	return count
}

// Groups implements cloud.Fleet.
func (c *cluster) Groups(ctx context.Context) ([]cloud.GroupStatus, error) {
	managers, machines, err := c.Fleet(ctx)
	if err != nil {
		return nil, err
	}
	var groups []cloud.GroupStatus
	for _, m := range managers {
		i := slices.IndexFunc(groups, func(g cloud.GroupStatus) bool { return g.Name == m.Mark.Group })
		if i < 0 {
			i, groups = len(groups), append(groups, cloud.GroupStatus{
				Name: m.Mark.Group, Role: m.Mark.Role, Min: m.Mark.Min, Max: m.Mark.Max,
				Machines: slices.DeleteFunc(slices.Clone(machines), func(machine cloud.Machine) bool { return machine.Group != m.Mark.Group }),
			})
		}
		groups[i].Desired += int(m.TargetSize)
		if err := c.launchError(ctx, m, &groups[i]); err != nil {
			return nil, err
		}
	}
	slices.SortFunc(groups, func(a, b cloud.GroupStatus) int { return cmp.Compare(a.Name, b.Name) })
	return groups, nil
}

// launchError notes why a manager cannot create a member. No operation reports that.
func (c *cluster) launchError(ctx context.Context, m *api.Manager, group *cloud.GroupStatus) error {
	for _, member := range m.Members {
		attempt := member.LastAttempt
		if member.Id != 0 || attempt == nil || attempt.Errors == nil || len(attempt.Errors.Errors) == 0 || group.LaunchError != "" {
			continue
		}
		group.LaunchError = attempt.Errors.Errors[0].Code + ": " + attempt.Errors.Errors[0].Message
		history, err := api.List(ctx, c.InstanceGroupManagers.ListErrors(c.Project, m.ZoneName(), m.Name),
			func(p *compute.InstanceGroupManagersListErrorsResponse) []*compute.InstanceManagedByIgmError {
				return p.Items
			})
		if err != nil {
			return fmt.Errorf("list the errors of %s: %w", m.Name, err)
		}
		for _, e := range history {
			at, err := time.Parse(time.RFC3339, e.Timestamp)
			same := err == nil && e.InstanceActionDetails != nil && e.InstanceActionDetails.Instance == member.Instance
			if same && (group.LaunchErrorSince.IsZero() || at.Before(group.LaunchErrorSince)) {
				group.LaunchErrorSince = at
			}
		}
	}
	return nil
}

func (c *cluster) managersOf(ctx context.Context, group string) ([]*api.Manager, error) {
	managers, err := c.Managers(ctx)
	if err != nil {
		return nil, err
	}
	managers = slices.DeleteFunc(managers, func(m *api.Manager) bool { return m.Mark.Group != group })
	return managers, c.LoadMembers(ctx, managers...)
}

// grow adds machines to a group's smallest zones.
func (c *cluster) grow(ctx context.Context, managers []*api.Manager, more int) error {
	managers = slices.DeleteFunc(slices.Clone(managers), func(m *api.Manager) bool { return m.Mark.Retired })
	if len(managers) == 0 {
		return errors.New("the group has no managed instance group; `keelson update cluster --yes` creates it")
	}
	added := map[*api.Manager]int64{}
	for range more {
		added[slices.MinFunc(managers, func(a, b *api.Manager) int { return cmp.Compare(a.TargetSize+added[a], b.TargetSize+added[b]) })]++
	}
	var calls errgroup.Group
	for m, n := range added {
		calls.Go(func() error {
			return c.Do(ctx, c.InstanceGroupManagers.Resize(c.Project, m.ZoneName(), m.Name, m.TargetSize+n).Context(ctx))
		})
	}
	return calls.Wait()
}

// Surge implements cloud.Fleet. A smaller size would let GCE pick a victim, so it lowers a count only
// by withdrawing members that have no instance yet.
func (c *cluster) Surge(ctx context.Context, group string, count int) error {
	return api.Retry(ctx, func() error {
		managers, err := c.managersOf(ctx, group)
		if err != nil {
			return err
		}
		excess := desired(managers) - count
		if excess < 0 {
			return c.grow(ctx, managers, -excess)
		}
		for _, m := range managers {
			for _, member := range m.Members {
				if excess > 0 && member.Id == 0 && member.CurrentAction == "CREATING" {
					if err := c.deleteMember(ctx, m, member); err != nil {
						return err
					}
					excess--
				}
			}
		}
		return nil
	})
}

// deleteMember also lowers the manager's size.
func (c *cluster) deleteMember(ctx context.Context, m *api.Manager, member *compute.ManagedInstance) error {
	request := &compute.InstanceGroupManagersDeleteInstancesRequest{Instances: []string{member.Instance}, SkipInstancesOnValidationError: true}
	return c.Do(ctx, c.InstanceGroupManagers.DeleteInstances(c.Project, m.ZoneName(), m.Name, request).Context(ctx))
}

// Remove implements cloud.Fleet. It finds the machine by its ID, since its name may have passed to its successor.
func (c *cluster) Remove(ctx context.Context, machine cloud.Machine, shrink bool) error {
	return api.Retry(ctx, func() error {
		managers, err := c.managersOf(ctx, machine.Group)
		if err != nil {
			return err
		}
		for _, m := range managers {
			for _, member := range m.Members {
				if strconv.FormatUint(member.Id, 10) == machine.ID && !api.Going(member) {
					return c.removeMember(ctx, m, member, shrink)
				}
			}
		}
		return nil
	})
}

func (c *cluster) removeMember(ctx context.Context, m *api.Manager, member *compute.ManagedInstance, shrink bool) error {
	if !shrink && !m.Mark.Retired {
		request := &compute.InstanceGroupManagersRecreateInstancesRequest{Instances: []string{member.Instance}}
		return c.Do(ctx, c.InstanceGroupManagers.RecreateInstances(c.Project, m.ZoneName(), m.Name, request).Context(ctx))
	}
	if err := c.deleteMember(ctx, m, member); err != nil || shrink {
		return err
	}
	// Several removals may run at once, and each must grow the group from the size that the last one left.
	c.growing.Lock()
	defer c.growing.Unlock()
	managers, err := c.managersOf(ctx, m.Mark.Group)
	if err != nil {
		return err
	}
	return c.grow(ctx, managers, 1)
}

// Console implements cloud.Fleet.
func (c *cluster) Console(ctx context.Context, machine cloud.Machine) ([]byte, error) {
	var output *compute.SerialPortOutput
	err := api.Retry(ctx, func() (err error) {
		output, err = c.Instances.GetSerialPortOutput(c.Project, machine.Zone, machine.Node).Start(-consoleBytes).Context(ctx).Do()
		return err
	})
	if api.Status(err) == http.StatusNotFound {
		return nil, fmt.Errorf("instance %s no longer exists", machine.Node)
	}
	if err != nil {
		return nil, fmt.Errorf("read the console of %s: %w", machine.Node, err)
	}
	return []byte(output.Contents), nil
}
