package awstest

import (
	"cmp"
	"encoding/xml"
	"fmt"
	"html"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"time"
	"unicode/utf8"
)

// Faults are what a real AWS does and moto does not.
type Faults struct {
	// ThrottleEvery refuses every nth call, other than to S3.
	ThrottleEvery int
	// Lag is how long something new is missing from listings and unknown to other calls.
	Lag time.Duration
	// PageSize cuts listings into pages, of which the first is empty.
	PageSize int
	// Quotas holds the account's own, by SERVICE/CODE. The others have only a default, which is high.
	Quotas map[string]float64
	// PublicBucket names a bucket whose policy is public.
	PublicBucket string
	// Refuse, if set, may refuse a call.
	Refuse func(Call) *Refusal
	// Lose, if set, is told of each call that has taken effect, and says whether its answer is lost.
	Lose func(Call) bool
}

// Refusal is an error in the cloud's words.
type Refusal struct {
	Code, Message string
	status        int
}

func (r *Refusal) write(w http.ResponseWriter, c Call) {
	w.WriteHeader(cmp.Or(r.status, http.StatusBadRequest))
	inner := "<Error><Code>" + r.Code + "</Code><Message>" + html.EscapeString(r.Message) + "</Message></Error>"
	switch c.Service {
	case "s3":
		fmt.Fprint(w, inner)
	case "ec2":
		fmt.Fprint(w, "<Response><Errors>"+inner+"</Errors></Response>")
	case "ssm", "servicequotas", "sqs", "events", "kms":
		fmt.Fprintf(w, `{"__type": %q, "message": %q}`, r.Code, r.Message)
	default:
		fmt.Fprint(w, "<ErrorResponse>"+inner+"</ErrorResponse>")
	}
}

// Inject replaces the faults.
func (s *Server) Inject(f Faults) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.faults = f
}

// fresh is something that was just made.
type fresh struct {
	at   time.Time
	code string
}

// creations holds, for each call that makes something, the element of the answer that names it and the code for its absence.
var creations = map[string][2]string{
	"CreateVpc": {"vpcId", "InvalidVpcID.NotFound"}, "CreateSubnet": {"subnetId", "InvalidSubnetID.NotFound"},
	"CreateSecurityGroup": {"groupId", "InvalidGroup.NotFound"}, "CreateRouteTable": {"routeTableId", "InvalidRouteTableID.NotFound"},
	"CreateInternetGateway": {"internetGatewayId", "InvalidInternetGatewayID.NotFound"}, "CreateDhcpOptions": {"dhcpOptionsId", "InvalidDhcpOptionsID.NotFound"},
	"AllocateAddress": {"allocationId", "InvalidAllocationID.NotFound"}, "CreateNatGateway": {"natGatewayId", "NatGatewayNotFound"},
	"CreateVolume": {"volumeId", "InvalidVolume.NotFound"}, "CreateLaunchTemplate": {"launchTemplateId", "InvalidLaunchTemplateId.NotFound"},
	"CreateRole": {"RoleName", "NoSuchEntity"}, "CreateInstanceProfile": {"InstanceProfileName", "NoSuchEntity"},
	"CreateTargetGroup": {"TargetGroupArn", "TargetGroupNotFound"}, "CreateLoadBalancer": {"LoadBalancerArn", "LoadBalancerNotFound"},
}

// tagParam matches the parameters that hold the keys and values of new tags.
var (
	tagParam = regexp.MustCompile(`Tags?\.(member\.)?\d+\.(Key|Value)$`)
	tagText  = regexp.MustCompile(`^[\p{L}\p{Z}\p{N}_.:/=+\-@]*$`)
)

func (s *Server) inject(c Call) *Refusal {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.calls = append(s.calls, c)
	if n := s.faults.ThrottleEvery; n > 0 && len(s.calls)%n == 0 && c.Service != "s3" {
		return &Refusal{Code: map[bool]string{true: "RequestLimitExceeded", false: "Throttling"}[c.Service == "ec2"], Message: "Rate exceeded"}
	}
	for name := range c.Params {
		value, limit := c.Params.Get(name), map[bool]int{true: 127, false: 256}[strings.HasSuffix(name, "Key")]
		plain := c.Service == "ec2" || c.Service == "autoscaling" || tagText.MatchString(value)
		if tagParam.MatchString(name) && (utf8.RuneCountInString(value) > limit || !plain) {
			return &Refusal{Code: "ValidationError", Message: fmt.Sprintf("The tag %q is not valid", value)}
		}
		f, ok := s.fresh[value]
		switch age := time.Since(f.at); {
		case !ok || strings.HasPrefix(name, "Filter") || tagParam.MatchString(name):
		case age < s.faults.Lag:
			return &Refusal{Code: f.code, Message: value + " does not exist"}
		case c.Action == "CreateAutoScalingGroup" && age < 3*s.faults.Lag: // other services learn of IAM's changes later still
			return &Refusal{Code: "ValidationError", Message: "You must use a valid fully-formed launch template. Invalid IAM Instance Profile name"}
		}
	}
	if s.faults.Refuse != nil {
		return s.faults.Refuse(c)
	}
	return nil
}

// answered notes a call that has taken effect, and reports whether its answer is to be sent.
func (s *Server) answered(c Call, body []byte) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if made, ok := creations[c.Action]; ok {
		_, rest, _ := strings.Cut(string(body), "<"+made[0]+">")
		id, _, _ := strings.Cut(rest, "<")
		s.fresh[id] = fresh{time.Now(), made[1]}
	}
	return s.faults.Lose == nil || !s.faults.Lose(c)
}

// node is an element of an answer.
type node struct {
	XMLName xml.Name
	Inner   string `xml:",innerxml"`
	Nodes   []node `xml:",any"`
}

func (n node) wrap(inner string) string {
	return "<" + n.XMLName.Local + ">" + inner + "</" + n.XMLName.Local + ">"
}

var (
	listing = regexp.MustCompile(`^(Describe|List)`)
	unpaged = regexp.MustCompile(`Addresses|KeyPairs|Attribute|Tags|LifecycleHooks|OpenIDConnect|LaunchTemplateVersions|ScalingActivities`)
)

// reshape gives balancers their names, hides what is new from a listing, and returns its first page.
func (s *Server) reshape(c Call, body []byte) []byte {
	s.mu.Lock()
	defer s.mu.Unlock()
	if c.Service == "elasticloadbalancing" && s.MapBalancer != nil {
		body = dnsName.ReplaceAllFunc(body, func(element []byte) []byte {
			return []byte("<DNSName>" + s.MapBalancer(string(dnsName.FindSubmatch(element)[1])) + "</DNSName>")
		})
	}
	var root node
	if s.faults.Lag+time.Duration(s.faults.PageSize) == 0 || !listing.MatchString(c.Action) || !c.Params.Has("Action") || xml.Unmarshal(body, &root) != nil {
		return body
	}
	result := root
	if c.Service != "ec2" {
		result = root.Nodes[slices.IndexFunc(root.Nodes, func(n node) bool { return strings.HasSuffix(n.XMLName.Local, "Result") })]
	}
	i := slices.IndexFunc(result.Nodes, func(n node) bool {
		return len(n.Nodes) > 0 && slices.Contains([]string{"item", "member"}, n.Nodes[0].XMLName.Local)
	})
	if i < 0 {
		return body
	}
	list := result.Nodes[i]
	for id, f := range s.fresh {
		if time.Since(f.at) < s.faults.Lag {
			list.Nodes = slices.DeleteFunc(list.Nodes, func(n node) bool { return strings.Contains(n.Inner, ">"+id+"<") })
		}
	}
	if s.faults.PageSize == 0 || unpaged.MatchString(c.Action) {
		return s.page(c, list, len(list.Nodes))
	}
	return s.page(c, list, 0)
}

// nextPage answers a call that has one of our tokens.
func (s *Server) nextPage(c Call) ([]byte, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	list, ok := s.pages[cmp.Or(c.Params.Get("NextToken"), c.Params.Get("Marker"))]
	if !ok {
		return nil, false
	}
	return s.page(c, list, max(s.faults.PageSize, 1)), true
}

func (s *Server) page(c Call, list node, size int) []byte {
	size = min(size, len(list.Nodes))
	var items, more string
	for _, n := range list.Nodes[:size] {
		items += n.wrap(n.Inner)
	}
	if list.Nodes = list.Nodes[size:]; len(list.Nodes) > 0 {
		token := fmt.Sprint("page", len(s.pages))
		s.pages[token] = list
		more = fmt.Sprintf(map[string]string{
			"ec2": "<nextToken>%s</nextToken>", "autoscaling": "<NextToken>%s</NextToken>", "elasticloadbalancing": "<NextMarker>%s</NextMarker>",
			"iam": "<IsTruncated>true</IsTruncated><Marker>%s</Marker>",
		}[c.Service], token)
	}
	inner := list.wrap(items) + more
	if c.Service != "ec2" {
		inner = fmt.Sprintf("<%sResult>%s</%[1]sResult>", c.Action, inner)
	}
	return fmt.Appendf(nil, "<%sResponse>%s</%[1]sResponse>", c.Action, inner)
}
