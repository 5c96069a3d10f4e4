package repository

import (
	"net/url"
	"testing"
)

func TestBucketOf(t *testing.T) {
	for repository, want := range map[string]string{
		"https://s3.amazonaws.com/files/k8s/":             "s3://files/k8s",
		"https://s3.eu-west-1.amazonaws.com/files":        "s3://files",
		"https://my.files.s3-us-west-2.amazonaws.com/k8s": "s3://my.files/k8s",
		"https://files.s3.cn-north-1.amazonaws.com.cn":    "s3://files",
		"https://storage.googleapis.com/files/k8s":        "gs://files/k8s",
		"https://files.storage.googleapis.com/":           "gs://files",
		"https://s3.amazonaws.com.example.com/files":      "",
		"https://files.example.com/k8s":                   "",
	} {
		u, err := url.Parse(repository)
		if got := bucketOf(u); err != nil || got != want {
			t.Errorf("%s: %q (%v), want %q", repository, got, err, want)
		}
	}
}
