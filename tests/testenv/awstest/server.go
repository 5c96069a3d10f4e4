// Package awstest runs moto behind a strict layer. strict.py makes the refusals that moto leaves out; this
// package checks each caller's IAM policy, and injects throttling, late visibility and small pages.
package awstest

import (
	"bytes"
	"cmp"
	"context"
	_ "embed"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	s3types "github.com/aws/aws-sdk-go-v2/service/s3/types"

	"github.com/keelson/keelson/internal/cloud/aws/policy"
	"github.com/keelson/keelson/tests/testenv"
)

// Region is that of Config and Env. Any other works too.
const Region = "us-east-2"

const operatorKey, secret = "OPERATOR", "only-on-loopback"

//go:embed strict.py
var strict string

//go:embed ipv6.py
var ipv6 string

//go:embed warmpool.py
var warmPool string

//go:embed kops.py
var forKops string

// Server is one AWS account.
type Server struct {
	// URL is on loopback. The server may be served elsewhere too.
	URL string
	// MapBalancer, if set, replaces the made-up DNS name of the balancer with this name. Set it before the first call.
	MapBalancer func(name string) string

	t    testing.TB
	moto string

	mu       sync.Mutex
	faults   Faults
	calls    []Call
	denied   []string
	operator *policy.Document
	machines map[string]machine // by access key
	fresh    map[string]fresh   // by ID
	pages    map[string]node    // by token
}

// Call is one request.
type Call struct {
	// Service is as in a policy's action, such as ec2.
	Service, Action, Region string
	Params                  url.Values
	key                     string
	path                    string
}

// Writes reports whether a call changes anything.
func (c Call) Writes() bool {
	return !slices.ContainsFunc([]string{"Describe", "Get", "List", "Simulate"}, func(verb string) bool { return strings.HasPrefix(c.Action, verb) })
}

// Start runs an empty account until the test ends.
func Start(t testing.TB) *Server {
	t.Helper()
	s, stop, err := Run(testenv.Program(t, "moto_server"), t.TempDir(), t.Output())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(stop)
	return s.For(t)
}

// Run is Start for tests that share a server. program is moto's, and dir is for its files. Each test calls For.
func Run(program, dir string, log io.Writer) (s *Server, stop func(), err error) {
	s = &Server{machines: map[string]machine{}, fresh: map[string]fresh{}, pages: map[string]node{}}
	program, linkErr := filepath.EvalSymlinks(program)
	script, images := filepath.Join(dir, "strict.py"), filepath.Join(dir, "images.json")
	if err := errors.Join(linkErr, os.WriteFile(script, []byte(strict+"\n"+ipv6+"\n"+warmPool+"\n"+forKops+"\nmain()\n"), 0o600), os.WriteFile(images, s.images(), 0o600)); err != nil {
		return nil, nil, err
	}
	cmd := exec.Command(filepath.Join(filepath.Dir(program), "python"), "-I", script)
	cmd.Env = []string{"HOME=" + dir, "MOTO_AMIS_PATH=" + images, "IMAGE_amd64=" + s.Image("amd64"), "IMAGE_arm64=" + s.Image("arm64"), "AWS_EC2_METADATA_DISABLED=true"}
	cmd.Stderr = log
	input, inputErr := cmd.StdinPipe() // moto ends with it, even if the test is killed
	output, outputErr := cmd.StdoutPipe()
	if err := cmp.Or(inputErr, outputErr, cmd.Start()); err != nil {
		return nil, nil, err
	}
	var port int
	if _, err := fmt.Fscanln(output, &port); err != nil {
		return nil, nil, fmt.Errorf("start moto: %w", cmp.Or(cmd.Wait(), err))
	}
	s.moto = fmt.Sprintf("http://127.0.0.1:%d", port)
	front := httptest.NewServer(s)
	s.URL = front.URL
	return s, func() {
		front.Close()
		_ = input.Close()
		_ = cmd.Wait()
	}, nil
}

// For makes the server report to a test, and forgets its faults and calls.
func (s *Server) For(t testing.TB) *Server {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.t, s.faults, s.calls, s.denied = t, Faults{}, nil, nil
	return s
}

// Image returns the ID of the Ubuntu image for amd64 or arm64.
func (s *Server) Image(arch string) string {
	return "ami-0000000000000a" + arch[len(arch)-2:] + map[string]string{"amd64": "0", "arm64": "1"}[arch]
}

func (s *Server) images() []byte {
	var list []map[string]string
	for arch, name := range map[string]string{"amd64": "x86_64", "arm64": "arm64"} {
		list = append(list, map[string]string{
			"ami_id": s.Image(arch), "architecture": name, "owner_id": "099720109477", "root_device_type": "ebs",
			"name": "ubuntu/images/hvm-ssd-gp3/ubuntu-noble-24.04-" + arch + "-server-20260714",
		})
	}
	list = append(list, map[string]string{
		"ami_id": "ami-0000000000000a642", "architecture": "x86_64", "owner_id": "099720109477", "name": "ubuntu/images/hvm-ssd/ubuntu-jammy-22.04-amd64-server-20260714",
	})
	data, _ := json.Marshal(list) // strings always encode
	return data
}

// Env returns the variables that point a program at the server, as the operator.
func (s *Server) Env() []string {
	return []string{
		"AWS_ENDPOINT_URL=" + s.URL, "AWS_REGION=" + Region, "AWS_ACCESS_KEY_ID=" + operatorKey, "AWS_SECRET_ACCESS_KEY=" + secret,
		"AWS_SESSION_TOKEN=", "AWS_PROFILE=", "AWS_CONFIG_FILE=" + os.DevNull, "AWS_SHARED_CREDENTIALS_FILE=" + os.DevNull,
		"AWS_EC2_METADATA_DISABLED=true", "AWS_CA_BUNDLE=", "S3_ENDPOINT=",
	}
}

// Config is for a test's own clients. Their calls go straight to moto: they meet no fault, and are not recorded.
func (s *Server) Config() aws.Config {
	return aws.Config{
		Region: Region, BaseEndpoint: &s.moto, RetryMaxAttempts: 1, Credentials: credentials.NewStaticCredentialsProvider(operatorKey, secret, ""),
	}
}

// Bucket creates a bucket.
func (s *Server) Bucket(name, region string) {
	s.t.Helper()
	in := &s3.CreateBucketInput{Bucket: &name}
	if region != "us-east-1" {
		in.CreateBucketConfiguration = &s3types.CreateBucketConfiguration{LocationConstraint: s3types.BucketLocationConstraint(region)}
	}
	client := s3.NewFromConfig(s.Config(), func(o *s3.Options) { o.Region, o.UsePathStyle = region, true })
	if _, err := client.CreateBucket(context.Background(), in); err != nil {
		s.t.Fatal(err)
	}
}

// Certificate is the ARN of a certificate that balancers may use.
const Certificate = "arn:aws:acm:" + Region + ":" + Account + ":certificate/0"

// Calls returns the calls since the last time that it was called.
func (s *Server) Calls() []Call {
	s.mu.Lock()
	defer s.mu.Unlock()
	calls := s.calls
	s.calls = nil
	return calls
}

// Completed returns the IDs of the instances whose lifecycle action a call has completed.
func (s *Server) Completed() (ids []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, c := range s.calls {
		if c.Action == "CompleteLifecycleAction" {
			ids = append(ids, c.Params.Get("InstanceId"))
		}
	}
	return ids
}

var (
	scope   = regexp.MustCompile(`Credential=(\w+)/\d+/([\w-]+)/([\w-]+)/`)
	dnsName = regexp.MustCompile(`<DNSName>([^<]+)-\w+\.[\w-]+\.elb\.amazonaws\.com</DNSName>`)
	// toMoto takes no proxy from the environment.
	toMoto = &http.Transport{DisableCompression: true}
)

func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(r.Body)
	if err != nil {
		return
	}
	c := parse(r, body)
	if refusal := cmp.Or(s.authorize(c), s.inject(c)); refusal != nil {
		refusal.write(w, c)
		return
	}
	if s.answerItself(w, c) {
		return
	}
	if page, ok := s.nextPage(c); ok {
		_, _ = w.Write(page)
		return
	}
	out, _ := http.NewRequest(r.Method, s.moto+r.URL.RequestURI(), bytes.NewReader(body)) // the URL has been parsed
	out.Header = r.Header
	resp, err := toMoto.RoundTrip(out)
	if err == nil {
		defer resp.Body.Close()
		body, err = io.ReadAll(resp.Body)
	}
	if err != nil || resp.StatusCode == http.StatusInternalServerError {
		// The SDK would retry a crash, and hide it.
		(&Refusal{Code: "MotoFailed", Message: fmt.Sprint("see its log; ", err)}).write(w, c)
		return
	}
	if resp.StatusCode == http.StatusOK {
		if !s.answered(c, body) {
			panic(http.ErrAbortHandler)
		}
		body = s.reshape(c, body)
	}
	maps.Copy(w.Header(), resp.Header)
	if r.Method != http.MethodHead {
		w.Header().Set("Content-Length", strconv.Itoa(len(body)))
	}
	w.WriteHeader(resp.StatusCode)
	_, _ = w.Write(body)
}

func parse(r *http.Request, body []byte) Call {
	c := Call{Service: "s3", Params: r.URL.Query(), path: strings.Trim(r.URL.Path, "/")}
	if m := scope.FindStringSubmatch(r.Header.Get("Authorization")); m != nil {
		c.key, c.Region, c.Service = m[1], m[2], m[3]
	}
	switch c.Service {
	case "s3":
		c.Action = s3Action(r.Method, c)
	case "ssm", "servicequotas", "sqs", "events", "kms":
		_, c.Action, _ = strings.Cut(r.Header.Get("X-Amz-Target"), ".")
		var parameter struct{ Name, ServiceCode, QuotaCode string }
		_ = json.Unmarshal(body, &parameter) // moto refuses what this cannot read
		c.path = cmp.Or(parameter.Name, parameter.ServiceCode+"/"+parameter.QuotaCode)
	case "route53":
		c.Action = cmp.Or(route53Actions[r.Method+" "+path.Base(c.path)], "GetHostedZone")
	default:
		c.Params, _ = url.ParseQuery(string(body)) // moto refuses what this cannot read
		c.Action = c.Params.Get("Action")
	}
	return c
}

var route53Actions = map[string]string{
	"GET hostedzone": "ListHostedZones", "GET rrset": "ListResourceRecordSets", "POST rrset": "ChangeResourceRecordSets",
	"POST associatevpc": "AssociateVPCWithHostedZone", "POST disassociatevpc": "DisassociateVPCFromHostedZone",
}

var bucketSettings = map[string]string{
	"policyStatus": "GetBucketPolicyStatus", "versioning": "GetBucketVersioning", "lifecycle": "GetLifecycleConfiguration",
	"encryption": "GetEncryptionConfiguration", "publicAccessBlock": "GetBucketPublicAccessBlock", "ownershipControls": "GetBucketOwnershipControls",
}

// s3Action returns the action by which a policy allows a request.
func s3Action(method string, c Call) string {
	read, object := method == http.MethodGet || method == http.MethodHead, strings.Contains(c.path, "/")
	for setting, action := range bucketSettings {
		if read && c.Params.Has(setting) {
			return action
		}
	}
	switch {
	case !object && read:
		return "ListBucket"
	case !object:
		return "CreateBucket"
	case read:
		return "GetObject"
	case method != http.MethodDelete:
		return "PutObject"
	case c.Params.Has("uploadId"):
		return "AbortMultipartUpload"
	}
	return "DeleteObject"
}
